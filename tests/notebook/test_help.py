"""`help` on the package, and on each of its names."""

import dataclasses
import doctest
import inspect
import re
import subprocess
import sys

import msgspec
import pytest

import air_eval


def test_the_quick_start_runs():
    (example,) = doctest.DocTestFinder(recurse=False).find(air_eval)
    outcome = doctest.DocTestRunner().run(example)
    assert (outcome.failed, outcome.attempted > 5) == (0, True)


def test_help_is_short_and_imports_nothing():
    code = "import air_eval, sys; help(air_eval); assert not {'torch', 'numpy'} & sys.modules.keys()"
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Quick start" in text[:400]
    assert text.count("\n") < 100
    assert dir(air_eval) == sorted(air_eval.__all__)
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\w.{25}  (\w[\w, ]*)$", air_eval.__doc__)))
    assert len(listed) > 15
    assert set(listed) <= set(air_eval.__all__)


def unnamed(function, text):
    """The arguments that are neither in backticks nor the heading of an entry under `Args:`."""
    headings = re.findall(
        r"(?m)^ +((?:\*{0,2}\w+, )*\*{0,2}\w+): ", text.partition("Args:")[2].partition("Returns:")[0]
    )
    named = set(re.findall(r"\w+", " ".join(headings))) | set(re.findall(r"`\*{0,2}(\w+)(?:=[^`]*)?`", text))
    return [name for name in inspect.signature(function).parameters if name not in {*named, "self", "cls"}]


def own_text(member):
    text = inspect.cleandoc(member.__doc__ or "")
    # A dataclass without a docstring is given its signature for one.
    return "" if text.startswith(f"{member.__name__}(") else text


def is_for_users(key):
    """The `on_` methods of a callback are called by its `Trainer`."""
    return key == "__call__" or not key.startswith(("_", "on_"))


@pytest.mark.parametrize("name", air_eval.__all__)
def test_a_docstring_names_every_argument(name):
    public = getattr(air_eval, name)
    assert own_text(public)
    if not inspect.isclass(public):
        assert not unnamed(public, own_text(public))
    elif not issubclass(public, Exception):
        is_record = dataclasses.is_dataclass(public) or issubclass(public, msgspec.Struct)
        made = own_text(public) + ("" if is_record else own_text(public.__init__))
        methods = {
            key: unnamed(method, own_text(method))
            for key, method in vars(public).items()
            if inspect.isfunction(method) and is_for_users(key)
        }
        assert not {
            key: missing for key, missing in (methods | {name: unnamed(public, made)}).items() if missing
        }
