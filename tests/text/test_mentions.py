"""The words of a reply that mention each step, or each name of a vocabulary."""

import json
import time

import pytest

from air_eval.text.alignment import StepName, can_be_mentioned, mentioning_words
from air_eval.text.vocabulary import Vocabulary
from air_eval.text.words import word_spans
from tests.text.marked import gqa_steps, unmarked

NAMES = ["person", "dog", "hot dog", "bear", "teddy bear", "couch", "dining table", "orange", "bus", "tie"]
CAPTIONS = {
    "kinds": "Two men[0] and a woman's[0] puppy[1] sit on a sofa[5].",
    "compounds": "A hot[2] dog[2], two hot-dogs[2], a teddy[4] bear[4] and bears[3].",
    "across a comma": "It is hot, dogs[1] say.",
    "short name": "The table[6] is by a coffee table.",
    "colour": "An orange cat, which is orange, has an orange[7], oranges[7] and an orange and white rug.",
    "describing": "A bus driver[0] stops the bus[8] at the bus stop for baby bears[3] and a baby[0].",
    "a verb follows": "The man[0] drinks.",
    "other endings": "He tied his ties[9], bearing the busing.",
    "denied": "There are no people or dogs, and not a bus, but a couch[5] without a bear. No, a dog[1].",
    "denied in a list": "It has no people, text, dogs, or buses. With no sun, bears[3] nap. No, dogs[1].",
    "markdown": "- **Dog[1]**: a *teddy[4]* bear[4]",
}


@pytest.mark.parametrize("marked", CAPTIONS.values(), ids=CAPTIONS)
def test_a_vocabularys_names(marked):
    text, expected = unmarked(marked, len(NAMES))
    mentions = Vocabulary(NAMES).mentions(text)
    assert [[row for at, rows in mentions if at == name for row in rows] for name in range(10)] == expected
    if "no people" not in text:
        assert mentioning_words(text, [StepName("find", name, category=name) for name in NAMES]) == expected


def test_the_closest_and_longest_name_wins():
    names = ["person", "man", "flux capacitor", "capacitor", "coffee table", "side table", "can"]
    found = Vocabulary(names).mentions("A groom and a girl can see flux capacitors, a table and a can.")
    assert [(names[at], list(rows)) for at, rows in found] == [
        ("man", [1]),
        ("person", [4]),
        ("flux capacitor", [7, 8]),
        ("can", [13]),
    ]


def test_small_words_make_no_compound():
    found = Vocabulary(["truck", "vegetable", "door"]).mentions(
        "Pick up what may be an egg, do or die, or a pick-up."
    )
    assert found == [(0, range(12, 13))]


def test_each_of_cocos_names_mentions_itself_alone_also_in_the_plural(data):
    names = [one["name"] for one in json.loads((data / "coco/instances.json").read_text())["categories"]]
    irregular = {
        "person": "people",
        "knife": "knives",
        "mouse": "mice",
        "skis": "skis",
        "scissors": "scissors",
    }
    vocabulary = Vocabulary(names)
    for at, name in enumerate(names):
        plural = irregular.get(name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s"))
        assert [found.name for found in vocabulary.mentions(f"The {name}. Two {plural}.")] == [at, at], name


def test_a_chain_of_thought_mentions_gqas_steps():
    steps = [
        StepName("select", "animal", "", "dog"),
        StepName("filter", "", "brown", "dog", (0,)),
        StepName("relate", "what sitting on", "sitting on", "cat", (1,)),
        StepName("query", "", "name", "cat", (2,)),
    ]
    text, expected = unmarked(
        "The animal[0] is a brown[1] puppy[0] on a brown sofa. A man is sitting on a box.\n"
        "It is brown[1]. Some kind of thing sits[2] on the dog[0]. There is no other dog[0].",
        4,
    )
    assert mentioning_words(text, steps) == expected


def test_a_right_reply_mentions_no_more_than_a_wrong_one():
    steps = [
        StepName("select", "animal", "", "dog"),
        StepName("relate", "holding what", "holding", "frisbee", (0,)),
        StepName("query", "", "name", "frisbee", (1,)),
    ]
    right, wrong = (
        mentioning_words(f"I see a {one}. Answer: {two}", steps)
        for one, two in (("dog", "frisbee"), ("cat", "ball"))
    )
    assert right == wrong == [[3], [], []]


def test_small_words_are_no_mention():
    steps = gqa_steps("select:cup; relate:_,on,o; select:fork; and:<1,2; query:name; query:color")
    assert mentioning_words("It is on the top of what, and of that kind.", steps) == [[]] * 6
    assert can_be_mentioned(steps) == [True, False, True, False, False, True]


def test_clevrs_words_are_of_their_own_thing():
    steps = [
        StepName("filter", "metal", "material"),
        StepName("filter", "cube", "shape", after=(0,)),
        StepName("relate", "left", after=(1,)),
        StepName("filter", "rubber", "material", after=(2,)),
        StepName("filter", "cube", "shape", after=(3,)),
    ]
    text, expected = unmarked("A matte[3] block[4] is left[2] of the shiny[0] cube[1] and a shiny ball.", 5)
    assert mentioning_words(text, steps) == expected


def test_a_users_phrases():
    steps = [StepName("find", words) for words in ("red cup", "blue cup", "the person", "on")]
    text, expected = unmarked("A girl[2] has a red[0] mug[0] on a red mat, blue[1] cups[1] and a cup[01].", 4)
    assert mentioning_words(text, steps) == expected


def test_time_grows_with_a_replys_length_and_no_faster():
    steps = [*gqa_steps("select:dog; filter:red; relate:cup,holding,o"), StepName("find", "red red dog")]

    def seconds(repeats):
        start = time.process_time()
        mentioning_words("red red hot dog dog holding no cup " * repeats, steps)
        return time.process_time() - start

    seconds(1)
    assert min(map(seconds, [2000] * 3)) < 40 * max(seconds(200), 0.002)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("At 5:35, 3.5 m or 1,000.Then 1/2", ["At", "5:35", "3.5", "m", "or", "1,000", "Then", "1/2"]),
        ("The boys' T-shirt isn’t _red_--no", ["The", "boys", "T-shirt", "isn’t", "red", "no"]),
        ("红杯子ok3个。", ["红", "杯", "子", "ok3", "个"]),
        ("ถ้วย", ["ถ้", "ว", "ย"]),
        ("लाल कप, cafe\u0301 빨간 컵", ["लाल", "कप", "cafe\u0301", "빨간", "컵"]),
        (" ?! 🙂", []),
    ],
)
def test_words(text, words):
    spans = word_spans(text)
    assert spans.shape == (len(words), 2) and [text[start:end] for start, end in spans] == words
