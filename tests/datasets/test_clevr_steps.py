import json
from dataclasses import dataclass

import msgspec
import numpy as np
import pytest
from PIL import Image

from air_eval.datasets.clevr.executor import execute
from air_eval.datasets.clevr.questions import read_entries
from air_eval.datasets.clevr.scenes import boxes, read_scenes
from air_eval.datasets.clevr.steps import read
from air_eval.datasets.clevr.wording import lacks_values, restored
from air_eval.datasets.registry import LeftOut
from air_eval.errors import AirError

THINGS = [
    ("large red metal cube", (-0.75, 0.17, 0.7), (223, 117, 11.54)),
    ("small cyan rubber sphere", (-0.44, 2.45, 0.35), (302, 108, 12.84)),
    ("small red rubber cylinder", (1.22, 1.76, 0.35), (338, 140, 11.37)),
]
SCENE = {
    "image_filename": "CLEVR_val_000000.png",
    "objects": [
        dict(zip(("size", "color", "material", "shape"), words.split()))
        | {"3d_coords": position, "pixel_coords": pixels, "rotation": 225.2}
        for words, position, pixels in THINGS
    ],
    "relationships": {"left": [[], [0], [1, 0]], "right": [[1, 2], [2], []]},
}


def program(*lines):
    """Each line is a name, its inputs and its value, as in `filter_color 0 red`."""
    return [
        {
            "function": name,
            "inputs": [int(word) for word in rest if word.isdigit()],
            "value_inputs": [word for word in rest if not word.isdigit()],
        }
        for name, *rest in map(str.split, lines)
    ]


@dataclass
class Files:
    folder: object

    def ask(self, *lines, scene=SCENE, **fields):
        entry = {
            "question_index": 17,
            "split": "val",
            "image_filename": SCENE["image_filename"],
            "question": "?",
        }
        entries = [entry | {"program": program(*lines)} | fields]
        (self.folder / "q.json").write_text(json.dumps({"questions": entries}))
        (self.folder / "s.json").write_text(json.dumps({"scenes": [scene]}))
        (question,) = read(self.folder / "q.json", self.folder / "s.json")
        return question

    def outline(self, question):
        """Each step with the numbers of its objects."""
        known = boxes(read_scenes(self.folder / "s.json")[SCENE["image_filename"]]).tolist()
        return [
            (
                step.operation,
                step.words,
                [known.index(list(r.box)) for r in step.regions],
                step.after,
                step.stand_in,
            )
            for step in question.steps
        ]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_an_official_question_has_a_step_for_each_function_but_scene_and_unique(files):
    question = files.ask(
        *("scene", "filter_shape 0 cylinder", "unique 1", "relate 2 left", "scene", "filter_color 4 red"),
        *("intersect 3 5", "unique 6", "query_color 7", "query_color 2", "equal_color 8 9"),
        answer="yes",
    )
    assert (question.question_id, question.answer) == ("17", "yes")
    assert question.tags == {"type": "compare attribute", "structure": "tree"}
    assert files.outline(question) == [
        ("filter", "cylinder", [2], [], False),
        ("relate", "left", [0, 1], [0], False),
        ("filter", "red", [0, 2], [], False),
        ("intersect", "intersect", [0], [1, 2], False),
        ("query", "query color", [], [3], False),
        ("query", "query color", [], [0], False),
        ("compare", "equal color", [], [4, 5], False),
    ]


def test_a_filter_that_keeps_nothing_has_the_objects_that_it_was_given(files):
    question = files.ask("scene", "filter_color 0 red", "filter_shape 1 sphere", "exist 2", answer="no")
    assert files.outline(question)[1] == ("filter", "sphere", [0, 2], [0], True)
    question = files.ask("scene", "filter_color 0 blue", "filter_shape 1 sphere", "count 2", answer="0")
    assert [step[2:] for step in files.outline(question)[:2]] == [
        ([0, 1, 2], [], True),
        ([0, 1, 2], [0], True),
    ]


def test_counting_the_whole_scene_looks_at_every_object(files):
    assert files.outline(files.ask("scene", "count 0", answer=3)) == [
        ("count", "count", [0, 1, 2], [], False)
    ]


@pytest.mark.parametrize(
    ("lines", "fields", "message"),
    [
        (["scene", "count 0"], {"answer": "4"}, "s.json: does not fit question 17: its answer is '4'"),
        (["scene", "unique 0", "query_size 1"], {}, "s.json: .* one object where the scene has 3"),
        (["scene", "count 0"], {"image_filename": "CLEVR_train_000000.png"}, "has no scene of these"),
        ([], {}, "has no programs"),
        (["scene", "paint 0"], {}, "q.json, question 17: 'paint' is not"),
        (["scene", "query_size 0"], {}, "q.json, question 17: function 1"),
        (["scene", "count 1"], {}, "q.json, question 17: function 1"),
    ],
)
def test_wrong_files_are_named(files, lines, fields, message):
    with pytest.raises(AirError, match=message):
        files.ask(*lines, **fields)


def test_scenes_rendered_at_another_size_are_refused(files):
    smaller = [
        o | {"pixel_coords": (np.array(o["pixel_coords"]) * (2 / 3, 3 / 4, 1)).tolist()}
        for o in SCENE["objects"]
    ]
    with pytest.raises(AirError, match="not rendered at 480×320"):
        files.ask("scene", "count 0", scene=SCENE | {"objects": smaller})


def test_a_lost_value_is_taken_from_the_words_only_where_they_leave_no_doubt(files, caplog):
    lines = ("scene", "filter_shape 0", "unique 1", "relate 2 left")
    question = files.ask(
        *lines, "filter_material 3", "count 4", question="How many shiny things are left of the ball?"
    )
    assert ([step.words for step in question.steps[:3]], question.answer) == (
        ["sphere", "left", "metal"],
        "1",
    )
    assert "1 programs lack" in caplog.text
    doubtful = files.ask(
        *lines, "filter_shape 3", "count 4", question="How many blocks are left of the ball?"
    )
    assert doubtful == LeftOut("a function without its value", 17)


@pytest.fixture(scope="module")
def sample(data, tmp_path_factory):
    """The sample without its outputs and answers, those apart, and the scenes."""
    content = json.loads((data / "clevr/questions.json").read_bytes())
    truths = [([f.pop("_output") for f in q["program"]], q.pop("answer")) for q in content["questions"]]
    path = tmp_path_factory.mktemp("clevr") / "questions.json"
    path.write_text(json.dumps(content))
    return path, truths, read_scenes(data / "clevr/scenes.json")


def test_the_executor_gives_every_output_and_answer_of_the_sample(data, sample):
    path, truths, scenes = sample
    questions = list(read(path, data / "clevr/scenes.json"))
    assert [question.question_id for question in questions] == list(map(str, range(1688)))
    for entry, question, (outputs, answer) in zip(read_entries(path), questions, truths, strict=True):
        whole = restored(entry.program, entry.question) if lacks_values(entry.program) else entry.program
        assert repr(execute(whole, scenes[entry.image_filename])) == repr(outputs)  # True is not 1.
        assert question.answer == {"True": "yes", "False": "no"}.get(str(answer), str(answer))
        assert len(question.steps) == sum(f.name not in ("scene", "unique") for f in whole)


def test_words_never_restore_another_value_than_the_program_had(sample):
    whole = [entry for entry in read_entries(sample[0]) if not lacks_values(entry.program)]
    found = 0
    for entry in whole:
        bare = [
            msgspec.structs.replace(f, value_inputs=()) if "filter" in f.name else f for f in entry.program
        ]
        again = restored(tuple(bare), entry.question)
        assert again in (None, entry.program)
        found += again is not None
    assert found > 0.9 * len(whole)


def test_boxes_fit_the_coloured_pixels_of_the_images(data, sample):
    """The floor is grey, so a matte, coloured object that stands alone can be found in the picture."""
    errors = []
    for path in sorted((data / "clevr/images").iterdir()):
        scene = sample[2][path.name]
        coloured = np.asarray(Image.open(path).convert("HSV"))[..., 1] > 100
        found = boxes(scene)
        for thing, box in zip(scene.objects, found):
            x0, y0, x1, y1 = around = np.rint(np.add(box, (-8, -8, 8, 8))).astype(int).clip(0)
            touching = ((found[:, :2] < around[2:]) & (found[:, 2:] > around[:2])).all(1).sum()
            if touching == 1 and thing.material == "rubber" and thing.color != "gray":
                rows, columns = np.nonzero(coloured[y0:y1, x0:x1])
                errors.append(
                    box - (x0 + columns.min(), y0 + rows.min(), x0 + columns.max() + 1, y0 + rows.max() + 1)
                )
    assert len(errors) > 15 and np.abs(errors).mean() < 1 and np.abs(errors).max() < 6
