import numpy as np
import pytest

from air_eval.datasets.shapes import world
from air_eval.datasets.shapes.files import read_shapes, read_shapes_labels
from air_eval.datasets.shapes.steps import read
from air_eval.errors import AirError
from air_eval.synthetic.shapes import render

RED_CIRCLE, GREEN_SQUARE, EMPTY = 0, 4, world.EMPTY
SCENE = np.array([[RED_CIRCLE, EMPTY, EMPTY], [GREEN_SQUARE, EMPTY, RED_CIRCLE], [EMPTY, EMPTY, EMPTY]])


def ask(folder, query, answer):
    """Each step with the numbers of its cells, row by row."""
    np.save(folder / "val.input.npy", render(SCENE[None], np.random.default_rng(0))[..., ::-1])
    for ending, text in (("query", query), ("query_str.txt", "is it"), ("output", answer)):
        (folder / f"val.{ending}").write_text(text)
    (question,) = read(folder / "val", lambda name, picture: None)
    return [
        (
            s.operation,
            s.words,
            sorted(r.box[1] // 10 * 3 + r.box[0] // 10 for r in s.regions),
            s.after,
            s.stand_in,
        )
        for s in question.steps
    ]


def test_each_part_of_a_query_is_a_step(tmp_path):
    assert ask(tmp_path, "(is red (above (right_of (right_of square))))", "false")[1:4] == [
        ("relate", "right of", [4], [0], False),
        ("relate", "right of", [5], [1], False),
        ("relate", "above", [2], [2], False),
    ]
    assert ask(tmp_path, "(is red (above square))", "true") == [
        ("find", "square", [3], [], False),
        ("relate", "above", [0], [0], False),
        ("find", "red", [0, 5], [], False),
        ("is", "red above square", [0], [1, 2], False),
    ]


def test_a_step_that_finds_nothing_has_the_cells_that_it_was_given(tmp_path):
    assert [step[2::2] for step in ask(tmp_path, "(is red (left_of square))", "false")] == [
        ([3], False),
        ([3], True),
        ([0, 5], False),
        ([0, 3, 5], True),
    ]
    assert [step[2] for step in ask(tmp_path, "(is blue triangle)", "false")] == [[], [], []]


def test_pictures_of_another_split_are_refused(tmp_path):
    with pytest.raises(AirError, match="val, line 1: the picture does not give"):
        ask(tmp_path, "(is red circle)", "false")


@pytest.mark.parametrize("name", ["train.small", "val"])
def test_the_last_step_finds_a_cell_where_the_official_answer_is_yes(data, name):
    split, pictures = read_shapes(data / "shapes" / name), {}
    questions = list(read(data / "shapes" / f"{name}.query.gz", pictures.__setitem__))
    assert [
        bool(q.steps[-1].regions) and not q.steps[-1].stand_in for q in questions
    ] == split.answers.tolist()
    assert questions[17].question_id == f"{name}-17"
    assert np.array_equal([pictures[question.image] for question in questions], split.images)
    for question, image in zip(questions, split.images):
        if (step := question.steps[0]).words in world.COLOURS:
            for x0, y0, x1, y1 in (region.box for region in step.regions):
                assert image[y0:y1, x0:x1].sum((0, 1)).argmax() == world.COLOURS.index(step.words)


def test_every_official_question_gives_its_query_back(data):
    queries, questions, _ = read_shapes_labels(data / "shapes/train.large")
    assert all(world.query_of(question) == query for question, query in set(zip(questions, queries)))
