{# One module, so that its parts share their names. #}
{% include "heat.js" %}
{% for part in ["dom", "state", "data", "tables", "search", "scene", "list", "sheet", "picture", "player", "viewer"] %}

{% include "explorer-" ~ part ~ ".js" %}

{% endfor %}
startState();
