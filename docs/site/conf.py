"""The manual as a site: `sphinx-build -W -c docs/site . build/site`, from the repository's root.

The root is the source folder, so that a page's links to reports and source files work as they do on GitHub.
"""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = "air-eval"
copyright = "The air-eval authors"
extensions = ["myst_parser", "sphinx_copybutton"]
root_doc = "docs/index"
include_patterns = ["docs/**.md", "reports/**.md", "README.md", "CHANGELOG.md"]
exclude_patterns = [".*", "build"]
nitpicky = True
smartquotes = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

html_theme = "furo"
html_title = "air-eval"
html_copy_source = False
html_use_index = False
html_math_renderer = "mathml"
html_extra_path = ["index.html"]
html_static_path = ["style.css"]
html_css_files = ["style.css"]


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """The sidebar follows the lists of docs/index.md, so no page needs markup that GitHub cannot show."""
    if name == root_doc:
        for title, section in re.findall(r"(?ms)^## (.+?)\n(.*?)(?=^## |\Z)", source[0]):
            pages = re.findall(r"(?m)^(?:-|\d\.) \[(.+?)\]\((.+?)\.md\)", section)
            entries = "".join(f"{text} <{path}>\n" for text, path in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{entries}```\n" if pages else ""
    elif not name.startswith("docs/"):
        # Links lead to these, and the sidebar does not. A report's table has no title of its own.
        title = "" if re.search(r"(?m)^# ", source[0]) else f"# {name}\n\n"
        source[0] = f"---\norphan: true\n---\n{title}{source[0]}"


def write_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, where Sphinx's MathJax needs the network."""
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("source-read", add_navigation)
