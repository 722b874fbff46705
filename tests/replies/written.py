"""Simulated replies, of which it is known what each word means."""

from typing import NamedTuple

import numpy as np

import air_eval
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from tests.core.step_world import random_questions

VOCABULARY = ["dog", "cat", "zebra", "pizza", "teddy bear", "kite", "clock"]


class Written(NamedTuple):
    questions: list[dict]
    replies: dict[str, Passage]
    answers: dict[str, str]
    things: dict[str, list[tuple[str, list[int]]]]
    """What each reply names, and with which words."""


def passage(text, maps, on_image=None, is_cut_off=False):
    return Passage(text, word_spans(text), np.asarray(maps, np.float32), on_image, is_cut_off)


def write(path, replies, answers=None):
    records = (
        air_eval.Attended(i, np.eye(3), answer=(answers or {}).get(i), reply=reply)
        for i, reply in replies.items()
    )
    air_eval.write_bundle(path, records)
    return path


def questions_and_replies(rng, count=60):
    """The last question has no reply. Replies differ in length and grid, and some lack something."""
    written = Written(random_questions(rng, count, masks=True), {}, {}, {})
    for question in written.questions:
        question |= {"answer": "yes", "conventions": {"vocabulary": VOCABULARY}}
        for step, name in zip(question["steps"], rng.permutation(VOCABULARY).tolist()):
            step |= {"category": name, "words": name} if step["operation"] == "find" else {}
    for number in rng.permutation(count - 1).tolist():
        i, words, things = f"q{number}", [], []
        for _ in range([0, 1][number] if number < 2 else rng.integers(2, 16)):
            words.append("the")
            name = str(rng.choice([*VOCABULARY[:6], "thought", "moment", "idea"]))
            things += [(name, list(range(len(words), len(words) + len(name.split()))))] * (name in VOCABULARY)
            words += f"{name},".split()
        maps = rng.random((len(words), *[(3, 4), (5, 2)][number % 2])) ** 3
        maps[rng.random(len(words)) < 0.03] = 0
        on_image = None if number == 7 else rng.random(len(words))
        written.replies[i] = passage(" ".join(words), maps, on_image, is_cut_off=number % 9 == 4)
        written.answers[i], written.things[i] = str(rng.choice(["yes", "no"])), things
    return written


def one_box(count, **fields):
    step = {"operation": "find", "category": "dog", "regions": [{"box": [0, 0, 4, 8]}]}
    return [
        dict(question_id=f"q{n}", image=f"i{n}", width=8, height=8, steps=[step], **fields)
        for n in range(count)
    ]
