"""The words of a question that name each step."""

import gzip
import json
import random
from itertools import combinations, product
from math import inf

import msgspec
import pytest

from air_eval.datasets.gqa.programs import GqaQuestion
from air_eval.text.alignment import StepName, mentioning_words, naming_words
from air_eval.text.assignment import Place, cheapest
from air_eval.text.words import word_spans
from tests.text.made_up_clevr import Writer
from tests.text.marked import gqa_steps, names_of, unmarked

# `word[01]` names steps 0 and 1.
GQA = {
    "compound": ("Is the picnic[0] table[0] wooden[1]?", "select:picnic table; verify material:wood"),
    "plural": ("Are there knives[0] or[2] women[1]?", "select:knife; select:woman; or:<0,1"),
    "synonym": ("Is the telephone[0] metallic[1]?", "select:phone; verify material:metal"),
    "joined": (
        "Is the side[0] walk[0] near[1] a trashcan[1]?",
        "select:sidewalk; verify rel:trash can,near,o",
    ),
    "hypernym": ("Is the large animal[1] behind[1] the man[0]?", "select:man; verify rel:elephant,behind,s"),
    "head": ("What color[1] is the hydrant[0]?", "select:fire hydrant; query:color"),
    "possessive": ("What color[2] is the boy's[0] hair[1]?", "select:boy; relate:hair,of,s; query:color"),
    "verb": ("Who[1] wore[1] the hat[0]?", "select:hat; relate:person,wearing,s; query:name"),
    "relative who": ("Is the guy who sits[1] old[2]?", "select:dog; filter:sitting; verify age:old"),
    "unnamed": ("What is the man[0] holding[1]?", "select:man; relate:_,holding,o; query:name"),
    "subject": ("Is a man[1] to the left[1] of the other man[0]?", "select:man; relate:man,to the left of,s"),
    "object": (
        "Is a man[0] to the left[1] of the other man[1]?",
        "select:man; verify rel:man,to the left of,o",
    ),
    "position": (
        "Is the bike[2] to the right[2] or to the left[2] of the man[0] on the right[1]?",
        "select:man; filter hposition:right; choose rel:bicycle,to the left of|to the right of,s",
    ),
    "two relations": (
        "What is in front[2] of the tree[1] that is in front[1] of the school[0]?",
        "select:school; relate:tree,in front of,s; relate:_,in front of,s; query:name",
    ),
    "two filters": (
        "Is the white[3] cup[2] on[2] the white[1] plate[0]?",
        "select:plate; filter color:white; relate:cup,on,s; filter color:white",
    ),
    "shared": (
        "Are there red[13] doors[0] or[4] windows[2]?",
        "select:door; filter color:red; select:windows; filter color:red; or:<1,3",
    ),
    "negated": ("Is there a woman[0] that is not[1] young[1]?", "select:woman; filter age:not(young)"),
    "two ands": (
        "Is the black[1] and white[2] cat[0] large[4] and[5] wet[3]?",
        "select:cat; filter:black; filter:white; verify:wet; verify size:large<2; and:<3,4",
    ),
    "how big": ("How[2] big[2] is the big[1] dog[0]?", "select:dog; filter size:large; query:size"),
    "on which side": (
        "On which side[2] is the cat[1] in the photo?",
        "select:bed; relate:cat,on,s; query:hposition",
    ),
    "hot dog": ("Is the hot[1] dog[1] near[1] a cat?", "select:dog; verify rel:hot dog,near,s"),
    "pieces": ("Is the stuffed[1] bear[0] brown[2]?", "select:bear; filter:stuffed; verify color:brown"),
    "compare": (
        "Do the hat[0] and the tie[1] have the same[2] color[2]?",
        "select:hat; select:tie; same color:<0,1",
    ),
    "scene": ("Which place[1] is in the scene?", "select:scene; query:place"),
    "undecided": ("Is it a cup, this cup?", "select:cup"),
}


@pytest.mark.parametrize(("marked", "lines"), GQA.values(), ids=GQA)
def test_gqas_programs(marked, lines):
    steps = gqa_steps(lines)
    question, expected = unmarked(marked, len(steps))
    assert naming_words(question, steps) == expected


def test_the_answer_is_not_looked_for_in_its_question():
    steps = [
        StepName("select", "tree", category="tree"),
        StepName("relate", "what behind", "behind", "man", (0,)),
    ]
    assert naming_words("What is behind the tree of that man?", steps) == [[4], [2]]


def test_a_category_alone_finds_the_questions_broader_word():
    steps = [StepName("select", category="poodle"), StepName("relate", "", "behind", "boy", (0,))]
    assert naming_words("Who is behind the animal?", steps) == [[4], [0, 2]]


OWN_WORDS = {
    "whole": ("Is the red[0] cup[0] left of the cups[1]?", ["the red cup", "cup"]),
    "in order": ("Is the man[0] left of the other man[1]?", ["man", "man"]),
    "one step for two words": ("Is the man left of the other man?", ["man"]),
    "synonym": ("Is the sofa[0] grey[1]?", ["couch", "gray"]),
    "verb": ("Who rides[0] it?", ["riding"]),
    "its noun alone": ("Is the cup[0] on the red plate?", ["red cup"]),
    "its adjective alone": ("Is the plate red?", ["red cup"]),
    "another compound": ("Is the picnic table by a hot dog?", ["picnic blanket", "dog"]),
    "absent": ("What is this?", ["the sign", "", "?"]),
    "German": ("Steht die rote[0] Tasse[0] neben der Straße[1]?", ["rote Tasse", "STRASSE"]),
    "another language": ("Wo ist die Tasse?", ["the cup"]),
    "Chinese": ("红[0]杯[0]子[0]在桌子上吗", ["红杯子", "椅子"]),
    "number": ("Is it 5:35[0] or 35?", ["5:35", "5"]),
}


@pytest.mark.parametrize(("marked", "words"), OWN_WORDS.values(), ids=OWN_WORDS)
def test_a_users_own_words(marked, words):
    question, expected = unmarked(marked, len(words))
    assert naming_words(question, [StepName("find", own) for own in words]) == expected


def test_a_line_of_a_chain_gets_the_words_that_it_adds():
    lines = ["The jar", "The silver lid of the jar", "The lid is shiny", "The jar"]
    steps = [StepName("locate", line, after=(at - 1,)[:at]) for at, line in enumerate(lines)]
    question, expected = unmarked("What makes up the silver[1] lid[1] of the jar[03]?", 4)
    assert naming_words(question, steps) == expected


def test_shapes_words_go_by_their_relations():
    steps = [
        StepName("find", "red"),
        StepName("relate", "left of", after=(0,)),
        StepName("relate", "left of", after=(1,)),
        StepName("find", "red"),
        StepName("is", "red left of left of red", after=(2, 3)),
    ]
    question, expected = unmarked("is a red[3] shape left[2] of left[1] of a red[0] shape", 5)
    assert naming_words(question, steps) == expected


def test_made_up_clevr_questions_get_the_words_that_were_written_for_each_step():
    wrong = missing = count = 0
    for seed in range(400):
        question, steps, written = Writer(seed).question()
        for step, rows, own in zip(steps, naming_words(question, steps), written):
            if step.operation == "compare":  # It shares the attribute's word with a query.
                assert set(own) <= set(rows), question
            else:
                count, wrong, missing = (
                    count + 1,
                    wrong + bool(rows and rows != own),
                    missing + bool(own and not rows),
                )
    assert count > 2500 and wrong == 0 and missing < count / 200


def test_every_object_and_attribute_of_real_questions_is_named(data):
    records = json.loads(gzip.decompress((data / "gqa/testdev_questions.json.gz").read_bytes()))
    questions = [one for one in msgspec.convert(records, dict[str, GqaQuestion]).values() if one.question]
    named = [
        bool(rows)
        for one in questions
        for steps in [names_of(one)]
        for step, rows in zip(steps, naming_words(one.question, steps))
        if step.operation != "query" and step.words != "scene"
    ]
    assert len(named) > 3000 and sum(named) > 0.99 * len(named)


def test_any_steps_and_text_give_sorted_rows_of_the_text():
    rng = random.Random(0)
    words = [
        "",
        "",
        "man",
        "left of",
        "a|b",
        "not(",
        "what",
        "on",
        "hot dog",
        "红",
        "cube",
        "shape",
        "name",
        " ",
        "'s",
    ]
    operations = [
        "select",
        "relate",
        "filter",
        "verify",
        "query",
        "compare",
        "and",
        "same",
        "count",
        "find",
        "union",
    ]
    for _ in range(1500):
        text = "".join(rng.choice(words) + rng.choice("  ,.\n") for _ in range(rng.randrange(9)))
        steps = [
            StepName(
                rng.choice(operations),
                *rng.choices(words, k=3),
                tuple(rng.sample(range(n), rng.randint(0, n))),
            )
            for n in range(rng.randrange(6))
        ]
        for found in (naming_words(text, steps), mentioning_words(text, steps)):
            assert len(found) == len(steps)
            assert all(rows == sorted(set(rows) & set(range(len(word_spans(text))))) for rows in found)


def test_a_hundred_equal_steps_give_no_wrong_word():
    found = naming_words("cup " * 100, [StepName("find", "cup")] * 100)
    assert all(rows in ([], [step]) for step, rows in enumerate(found))


@pytest.mark.parametrize("seed", range(40))
def test_the_search_finds_what_trying_everything_finds(seed):
    rng = random.Random(seed)
    places = [
        [*(Place((at,), rng.randrange(3)) for at in rng.sample(range(5), 2)), Place((), 6)] for _ in range(5)
    ]
    beside = [rng.choice([None, *range(part)]) for part in range(5)]

    def link(_, own, other):
        return abs(own.terms[0] - other.terms[0]) if own.terms and other.terms else 1

    def clash(first, second):
        return None if (first + second) % 2 else 2

    def total(choices):
        own = [places[part][choice] for part, choice in enumerate(choices)]
        clashes = [clash(a, b) for a, b in combinations(range(5), 2) if set(own[a].terms) & set(own[b].terms)]
        links = [link(part, own[part], own[other]) for part, other in enumerate(beside) if other is not None]
        return inf if None in clashes else sum(clashes) + sum(links) + sum(place.cost for place in own)

    totals = {choices: total(choices) for choices in product(range(3), repeat=5)}
    best = [choices for choices, cost in totals.items() if cost == min(totals.values())]
    found, are_all = cheapest(places, beside, link, clash)
    assert are_all and sorted(found) == best
