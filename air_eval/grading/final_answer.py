"""Finding the answer at the end of a model's reasoning, and within its markup."""

import html
import re
from collections.abc import Sequence

THOUGHT_OPENS = re.compile(r"(?:<think(?:ing)?>|\[THINK\]|◁think▷)")
THOUGHT_CLOSES = re.compile(r"(?:</think(?:ing)?>|\[/THINK\]|◁/think▷)")
# An answer ends with its line or its sentence, but not at a point of "St. Louis" or "U.S. flag".
# A bullet before it is dropped, unless it starts a list of several.
_ANSWER = (
    r"(?:[ *_]*\n\s*[-•+] (?!.*\n\s*[-•+] ))?[\s*_]*(.+?)"
    r"(?:(?<!\.[A-Z])(?<!\b(?:St|Mr|Ms|Dr|Mt))\. |\n|$)"
)
_HEADING = r"(?<![^\n])[#*_ ]*(?:final )?answer[*_ ]*(?=\r?\n)"
_LABEL = rf"(?i:\bfinal answer is\b[*_ ]*:?|(?:\b|(?<=_))answer[*_ ]*:|{_HEADING})"
_MARKS = [
    re.compile(r"(?s)<answer>(.*?)(?:</answer>|$)"),
    re.compile(r"(?s)<\|begin_of_box\|>(.*?)(?:<\|end_of_box\|>|$)"),
    re.compile(r"\\boxed\{(?:\\text\w*\{)?((?:[^{}]|\{[^{}]*\})*)\}"),
    re.compile(rf"{_LABEL}(?:[\s*_]{{0,9}}(?i:(?:final )?answer)[*_ ]*:)*{_ANSWER}"),
    re.compile(rf"\b(?i:answer is)\b[*_ ]*:?{_ANSWER}"),
]
"""The surest first. Each is looked for within what the one before has found."""
_CLAIM = re.compile(r"(?i)(?:final )?answer is")
_NEW_CLAIM = re.compile(r"(?i)[.!?][*_\"”)]*\s|[;\n]|\b(?:but|so|therefore|thus|hence)\b(?! sure| certain)")
_NEW_CLAUSE = re.compile(r"(?i)[,:—–](?! that\b| \w+, that\b)| - |\band\b")
_CONDITION = re.compile(r"(?i)(?<!even )\b(?:if|unless)\b")
_DENIAL = re.compile(
    r"(?i)n['’]t\b|(?<!no )(?<!without )(?<!without a )\bdoubt"
    r"|\b(?:not|cannot|never|neither|nor|whether|unable|unsure|uncertain|unclear|unlikely|impossible"
    r"|hard to|no (?:way|idea|reason|evidence|sign))\b"
)
_LONGEST_SENTENCE = 400
_REASON = re.compile(
    r"(?is)(?:(?<=^yes)|(?<=^no))[*_\"”'’]*, (?!(?:or |and )?(?:yes|no)\W*$).*|[, ] ?because\b.*"
)
_QUOTED = re.compile(r"(?s)['‘](.+?)\.?['’]")
_AROUND = ' \t\r\n*_`"“”'
# Not <s> or <del>: a word that is struck out is no answer.
_TAGS = re.compile(
    r"(?i)</?(?:b|strong|i|em|u|mark|code|span|(p|div|br|pre|h[1-6]|ul|ol|li|html|body))(?:\s[^<>]*)?/?>"
)
_MARKDOWN = re.compile(r"```(?:\w*\n)?([^`]+)```|#{1,6} +(.+)|[*_`]+([^*_`]+)[*_`]+\.?")


def after_thought(text: str) -> str:
    return THOUGHT_CLOSES.split(text)[-1]


def is_unfinished(text: str, in_thought: bool = False) -> bool:
    """Whether a reply ends within a thought. `in_thought` says that the prompt has opened one."""
    return bool(THOUGHT_OPENS.search(after_thought(text)) or (in_thought and not THOUGHT_CLOSES.search(text)))


def begin_in_thought(replies: Sequence[str]) -> bool:
    """Whether most replies close a thought that they did not open, as when a chat template opens it."""
    closing = [reply for reply in replies if THOUGHT_CLOSES.search(reply)]
    return sum(not THOUGHT_OPENS.search(reply) for reply in closing) > len(replies) / 2


def marked_answer(text: str) -> str | None:
    """What a reply last marks as its answer after any thought, or None if it marks none.

    >>> marked_answer("<think>The answer is tea?</think> It is dark. **Answer:** coffee. It has a spoon.")
    'coffee'
    """
    text, found = _without_html(after_thought(text)), False
    for mark in _MARKS:
        if (answer := _last_asserted(mark, text)) is not None:
            text, found = answer, True
    if not found:
        return None
    text = _REASON.sub("", text.strip(_AROUND)).strip(_AROUND).removesuffix(".").strip(_AROUND)
    return (quoted[1] if (quoted := _QUOTED.fullmatch(text)) else text) or None


def _last_asserted(mark: re.Pattern[str], text: str) -> str | None:
    answer, start = None, 0
    while match := mark.search(text, start):
        if (claim := _CLAIM.match(match[0])) and _is_withheld(match):
            start = match.start() + claim.end()
        else:
            answer, start = match[1], match.end()
    return answer


def _is_withheld(match: re.Match[str]) -> bool:
    """Whether "the answer is" stands in a clause that denies or doubts it, or under a condition."""
    before = _NEW_CLAIM.split(match.string[max(match.start() - _LONGEST_SENTENCE, 0) : match.start()])[-1]
    after = match[1].partition("because")[0]
    return bool(_CONDITION.search(f"{before} {after}") or _DENIAL.search(_NEW_CLAUSE.split(before)[-1]))


def final_answer(text: str) -> str:
    """What a finished reply marks as its answer or else all that follows its thought, without markup."""
    if (answer := marked_answer(text)) is not None:
        return answer
    answer = _without_html(after_thought(text))
    while wrapped := _MARKDOWN.fullmatch(answer.strip()):
        answer = wrapped[wrapped.lastindex or 0]
    return text if answer == text else answer.strip()


def _without_html(text: str) -> str:
    bare, tags = _TAGS.subn(lambda tag: "\n" if tag[1] else "", text)
    return html.unescape(bare) if tags else text
