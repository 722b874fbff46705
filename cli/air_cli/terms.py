"""The library names arguments and functions. Here they become options and commands."""

import re

# Only those whose names differ.
_OPTIONS = {
    "BoxFile.format": "box-format",
    "BoxFile.size": "box-size",
    "TableLayout.columns": "column",
    "columns": "column",
    "metrics": "metric",
    "names": "name",
    "settings": "set",
    "sources": "source",
    "splits": "split",
}
_COMMANDS = {
    "attend_checkpoint": "attend",
    "attend_pretrained": "attend",
    "causal_check": "causal",
    "effective_receptive_field": "erf",
    "feature_cache": "cache",
    "fetch_air_d": "fetch air-d",
    "fetch_gqa": "fetch gqa",
    "fetch_shapes": "fetch shapes",
    "list_models": "models",
    "make_features": "features",
    "run_demo": "demo",
    "score_gaze": "gaze",
    "sweep_heads": "sweep",
}
_ARGUMENT = re.compile(r"`(?:(\w+)\()?(\w+)=([^`]*?)(?(1)\))`")
_FUNCTION = re.compile(r"`air_eval\.(\w+)\(\)`")


def in_our_terms(message: str) -> str:
    """
    >>> in_our_terms('Give `out=`, `replace=True`, `metrics=["mass"]`, `grid=(7, 7)` or `keep_maps=9`.')
    'Give --out, --replace, --metric mass, --grid 7x7 or --keep-maps 9.'
    >>> in_our_terms('Run `air_eval.score_gaze()` with `columns={"x": "X"}` and `BoxFile(size="photo")`.')
    'Run `air gaze` with --column x=X and --box-size photo.'
    """
    message = _FUNCTION.sub(lambda match: f"`air {_COMMANDS.get(match[1], match[1])}`", message)
    return _ARGUMENT.sub(_option, message)


def _option(match: re.Match[str]) -> str:
    owner, name, value = match.groups()
    option = _OPTIONS.get(f"{owner}.{name}" if owner else name, name.replace("_", "-"))
    value = re.sub(r"^\((\w+), (\w+)\)$", r"\1x\2", value)
    value = re.sub(r"""["'\[\]{}()]""", "", value).replace(": ", "=").replace(", ", ",")
    return f"--{option}" if value in ("", "True") else f"--{option} {value}"
