"""What a model's greedy tokens amount to: an answer, or the reason why they are none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from air_eval.errors import AirError, log
from air_eval.grading.final_answer import (
    THOUGHT_CLOSES,
    THOUGHT_OPENS,
    after_thought,
    final_answer,
    is_unfinished,
    marked_answer,
)
from air_eval.grading.rules import Right, Rule, accepted, compare_answers, normalise_answer
from air_eval.sources.source import list_reasons

MAX_ANSWER_TOKENS = 10
MAX_REPLY_TOKENS = MAX_ANSWER_TOKENS + 1
"""With room for the stop token."""
CUT_OFF = f"cut off at {MAX_ANSWER_TOKENS} tokens"
THINKING = "still thinking"
NEARLY_ALL = 0.9

MAX_TOKENS = 512
"""Of a reply that may be long."""
UNFINISHED = "cut off at the most tokens"
UNMARKED = "no final answer"
_ARTICLE = re.compile(r"^(the|an?) +(?=\w)")
"""Prose ends in "Answer: the car", which exact grading would not take for `car`."""
_IN_A_SENTENCE = re.compile(r"\b(is|are|was|were|has|have)\b")
"""A sentence such as "The cup is red" would be graded as wrong whatever it says."""


@dataclass(frozen=True)
class Reply:
    tokens: list[int]
    """Without the stop token."""
    answer: str | None = None
    no_answer: str | None = None
    """Why there is none."""
    lead: list[int] = field(default_factory=list)
    """The tokens before the answer's words: blanks, and a finished thought."""
    tail: list[int] = field(default_factory=list)
    """Those after them: blanks and a full stop."""


def most_tokens(max_tokens: int | None) -> int:
    if max_tokens is not None and max_tokens < 1:
        raise AirError(f"`max_tokens=` must be at least 1, not {max_tokens}.")
    return max_tokens or MAX_TOKENS


def opens_thought(prompt: str) -> bool:
    """Whether the chat template starts the reply inside a thinking block."""
    return bool(re.search(rf"{THOUGHT_OPENS.pattern}\s*$", prompt))


def parse_reply(tokens: list[int], tokenizer: Any, in_thought: bool = False) -> Reply:
    """`in_thought` says that the prompt has opened a thinking block."""

    def words(part: list[int]) -> str:
        return normalise_answer(tokenizer.decode(part, skip_special_tokens=True))

    # A tag may be a special token, or several ordinary ones.
    text, start, end = tokenizer.decode(tokens), 0, len(tokens)
    if THOUGHT_CLOSES.search(text):
        start = next(n for n in range(end + 1) if THOUGHT_CLOSES.search(tokenizer.decode(tokens[:n])))
    elif in_thought or THOUGHT_OPENS.search(text):
        return Reply(tokens, no_answer=THINKING)
    if end > MAX_ANSWER_TOKENS:
        # After a thought, the right answer alone is as unlikely as within one.
        return Reply(tokens, no_answer=THINKING if start else CUT_OFF)
    answer = words(tokens[start:])
    while end > start and not words(tokens[end - 1 : end]):
        end -= 1
    while start < end and not words(tokens[start : start + 1]):
        start += 1
    return Reply(tokens, answer, lead=tokens[:start], tail=tokens[end:])


def parse_reasoning(
    tokens: list[int], is_cut_off: bool, tokenizer: Any, in_thought: bool, special_tokens: Iterable[str]
) -> Reply:
    """The phrase that a long reply marks as its answer, or that is all of it after any thought."""
    if is_cut_off:
        return Reply(tokens, no_answer=UNFINISHED)
    text = tokenizer.decode(tokens)
    if is_unfinished(text, in_thought):
        return Reply(tokens, no_answer=THINKING)
    # A tag may be a special token, so the others are dropped only now.
    said = after_thought(text)
    for special in special_tokens:
        said = said if special in ("<answer>", "</answer>") else said.replace(special, "")
    answer = final_answer(said)
    is_short = len(tokenizer.encode(answer.strip(), add_special_tokens=False)) <= MAX_ANSWER_TOKENS
    if _IN_A_SENTENCE.search(answer) or not (is_short or marked_answer(said)):
        return Reply(tokens, no_answer=UNMARKED)
    return Reply(tokens, _ARTICLE.sub("", normalise_answer(answer)))


def wordings(right: Right, rule: Rule) -> dict[str, float]:
    """The texts that a right reply is likely to be, with their credit.

    `A man.` gives `A man`, `a man` and, if the rule ignores articles, `man`.
    """
    texts = [
        text
        for answer in accepted(right)
        for text in (
            answer.strip().removesuffix(".").rstrip(),
            normalise_answer(answer),
            rule.normalise(answer),
        )
    ]
    credits = compare_answers(list(map(normalise_answer, texts)), [right] * len(texts), rule).tolist()
    return {text: credit for text, credit in zip(texts, credits) if text and credit > 0}


def count_unanswered(reasons: Sequence[str | None]) -> tuple[dict[str, int], tuple[str, ...]]:
    """From the `no_answer` of the replies that are to be graded, the counts by reason and any warning."""
    counts = Counter(reason for reason in reasons if reason)
    if not counts:
        return {}, ()
    warning = f"{counts.total():,} of {len(reasons):,} replies hold no answer ({list_reasons(counts)})."
    if counts[UNFINISHED] or counts[UNMARKED]:
        warning += " Accuracy covers only the others, which may be the easier ones."
    elif counts.total() >= NEARLY_ALL * len(reasons):
        warning += " The model gives hardly any short answers, so its accuracy and probabilities say nothing."
        warning += (
            " Use a version of it that does not think, such as its Instruct one."
            if counts[THINKING] > counts[CUT_OFF]
            else " Use an instruction that asks for a single word."
        )
    log.warning(warning)
    return dict(counts), (warning,)
