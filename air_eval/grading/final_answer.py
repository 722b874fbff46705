"""Finding the answer at the end of a model's reasoning."""

import re

THOUGHT_OPENS, THOUGHT_CLOSES = re.compile("<think(?:ing)?>"), re.compile("</think(?:ing)?>")
_MARKS = [
    re.compile(r"(?s)<answer>(.*?)(?:</answer>|$)"),
    re.compile(r"\\boxed\{(?:\\text\w*\{)?((?:[^{}]|\{[^{}]*\})*)\}"),
    # An answer ends with its line or its sentence, but not at a point of "St. Louis" or "U.S. flag".
    re.compile(
        r"\b(?i:answer(?: is\b[*_ ]*:?|[*_ ]*:))[\s*_]*(.+?)"
        r"(?:(?<!\.[A-Z])(?<!\b(?:St|Mr|Ms|Dr|Mt))\. |\n|$)"
    ),
]
_AROUND = ' \t\r\n*_`"“”'


def after_thought(text: str) -> str:
    return THOUGHT_CLOSES.split(text)[-1]


def marked_answer(text: str) -> str | None:
    """What a reply last marks as its answer after any thought, or None if it marks none.

    >>> marked_answer("<think>The answer is tea?</think> It is dark. **Answer:** coffee. It has a spoon.")
    'coffee'
    """
    text, found = after_thought(text), False
    for mark in _MARKS:
        if answers := mark.findall(text):
            text, found = answers[-1], True
    return (text.strip(_AROUND).removesuffix(".").strip(_AROUND) or None) if found else None
