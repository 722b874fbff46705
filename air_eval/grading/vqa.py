"""VQA's normalisation and consensus accuracy (Antol et al. 2015), as in its script of March 2021."""

import re
from collections.abc import Sequence
from functools import lru_cache

ENOUGH_PEOPLE = 3
"""An answer that this many people gave has full credit."""
_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_ARTICLES = ("a", "an", "the")
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't haven't he'd
he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've might've mustn't must've
needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've shouldn't shouldn't've somebody'd
somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's something'd something'd've
something'll that's there'd there'd've there're there's they'd they'd've they'll they're they've 'twas wasn't
we'd've we've weren't what'll what're what's what've when's where'd where's where've who'd who'd've who'll
who's who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've
you'll you're you've
"""
# A contraction is restored where exactly one of its apostrophes is missing.
_SPELLINGS = {"none": "0"} | {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_SPELLINGS |= {
    word[:at] + word[at + 1 :]: word
    for word in _CONTRACTIONS.split()
    for at, letter in enumerate(word)
    if letter == "'"
}


@lru_cache(maxsize=1 << 17)
def normalise_answer(answer: str, *, keep_articles: bool = False) -> str:
    """Lower case, digits for number words, and no articles or punctuation: "The Two dogs." is "2 dogs"."""
    answer = _tidy(answer)
    has_thousands = re.search(r"\d,\d", answer)
    marks = {
        ord(mark): "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _PUNCTUATION
    }
    words = re.sub(r"\.(?!\d)", "", answer.translate(marks)).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if keep_articles or word not in _ARTICLES)


def consensus_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """min(1, agreeing people / 3), averaged over the ways of leaving one person out.

    Where all people wrote the same, the prediction must match it letter for letter, as in the script.
    """
    clean = normalise_answer if len(set(map(_tidy, answers))) > 1 else _tidy
    people = len(answers)
    agreeing = [clean(answer) for answer in answers].count(clean(prediction))
    with_one_less, with_all = min(ENOUGH_PEOPLE, agreeing - 1), min(ENOUGH_PEOPLE, agreeing)
    return (agreeing * with_one_less + (people - agreeing) * with_all) / (ENOUGH_PEOPLE * people)


def _tidy(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()
