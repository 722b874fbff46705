"""A mistake is told in the terms of the interface that was used."""

import ast
import re
from pathlib import Path

import pytest
import typer

import air_eval
from air_cli.main import app
from air_cli.terms import in_our_terms

LIBRARY = Path(air_eval.__file__).parent
# These return commands to run next.
GIVE_COMMANDS = ("download.py",)


def texts(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    parts = {id(part) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "?" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from () if id(node) in docstrings | parts else [node.value]


def commands(command, name="air"):
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


@pytest.mark.parametrize(
    "part", sorted(path.name for path in LIBRARY.glob("[a-z]*") if path.suffix != ".typed")
)
def test_the_library_names_arguments_for_which_the_command_line_has_options(part):
    known = dict(commands(typer.main.get_command(app)))
    options = {option for command in known.values() for own in command.params for option in own.opts}
    for path in [LIBRARY / part] if part.endswith(".py") else (LIBRARY / part).rglob("*.py"):
        for text in texts(path) if path.name not in GIVE_COMMANDS else ():
            assert not re.search(r"(?<![\w-])--[a-z]{2}|`air [a-z]", text), path
            assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", in_our_terms(text))) <= options, (path, text)
            assert set(re.findall(r"`(air [^`]+)`", in_our_terms(text))) <= set(known), (path, text)
            assert all(hasattr(air_eval, name) for name in re.findall(r"`air_eval\.(\w+)\(\)`", text)), text
