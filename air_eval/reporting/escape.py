"""Keeping users' text as text in Markdown, LaTeX, spreadsheets and file names."""

import re
import unicodedata
from functools import cache

from pylatexenc.latexencode import UnicodeToLatexEncoder

_MARKDOWN = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"} | {c: "\\" + c for c in "\\`*_[]|$~#"})

_LATEX = {
    # pylatexenc leaves these to come out as other signs in the default font.
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    # At the start of a row these would be read as arguments of the `\\` before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    # Tables are full of these, and people edit them.
    "−": "$-$",
    "–": "--",
    # Our own captions have these. As text symbols they may bring in a bitmap font, which publishers refuse.
    "×": r"$\times$",
    "·": r"$\cdot$",
}
# Many of pylatexenc's macros need packages, so it is asked only for these.
_NEED_NO_PACKAGE = re.compile("[ -~¡-ª®-³µ-·¹º¼-¿×÷ßØøÆæŒœŁłıΓΔΘΛΞΠΣΦΨΩα-ξπ-ω–—‘’“”†‡•…‰€™←→↑↓↔−≤≥≈≠∞]")
_ENCODER = UnicodeToLatexEncoder()
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc")
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_ROOT = r"(?:~|\.\.?|[A-Za-z]:)?[/\\](?=\S)"
_FOLDERS = re.compile(rf"(?<!\S){_ROOT}(?:(?:(?!, {_ROOT}).)*[/\\])?")


def one_line(text: str) -> str:
    return " ".join(text.split())


def code_point(character: str) -> str:
    """What stands for a character that a font lacks, so that two names never look the same."""
    return f"(U+{ord(character):04X})"


def markdown(text: str) -> str:
    return one_line(text).translate(_MARKDOWN)


@cache
def _latex_character(character: str) -> str:
    if _NEED_NO_PACKAGE.match(character):
        return _LATEX.get(character) or _ENCODER.unicode_to_latex(character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and marks and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    return code_point(character)


def latex(text: str) -> str:
    """ASCII that pdfLaTeX sets with no package."""
    unligated = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", one_line(text)))
    return "{}".join("".join(map(_latex_character, part)) for part in unligated)


def spreadsheet(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def without_folders(text: str) -> str:
    """Cut each path in a text to its last name, so that a report says nothing of its maker's disk.

    >>> without_folders("the baseline of /home/A. Lee/boxes/, ../b.json"), without_folders("org/model")
    ('the baseline of boxes, b.json', 'org/model')
    """
    return _FOLDERS.sub("", re.sub(r"(?<=\w)[/\\]+(?=, |$)", "", text))


def file_stem(text: str) -> str:
    """A readable, harmless part of a file name. Different texts may give the same one."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:80] or "unnamed"
