import gzip
from itertools import product

import numpy as np
import pytest
from PIL import Image

import air_eval as air
from air_eval.datasets.shapes import world
from air_eval.datasets.shapes.files import read_shapes, read_shapes_labels, symbols
from air_eval.errors import AirError
from air_eval.models.data.batching import Batcher, Order
from air_eval.models.data.shapes import shapes_dataset
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.inference import infer
from air_eval.synthetic import shapes
from air_eval.synthetic.shapes_symmetry import SYMMETRIES, meaning

QUERIES = ["(is red (above circle))", "(is square (left_of (below blue)))", "(is green (right_of triangle))"]


def answers_by_rule(queries, images):
    return [world.answer(query, scene[None])[0] for query, scene in zip(queries, world.recognise(images))]


def write_split(folder, **changed):
    files = {"query": b"(is red red)\n", "query_str.txt": b"is a red shape red\n", "output": b"true\n"}
    for ending, content in (files | changed).items():
        (folder / f"val.{ending}").write_bytes(content)
    np.save(folder / "val.input.npy", np.full((1, 30, 30, 3), (1, 2, 3), np.uint8))
    return folder / "val"


@pytest.mark.parametrize("name", ["train.tiny", "train.small", "val"])
def test_the_rule_gives_every_official_label(data, name):
    split = read_shapes(data / "shapes" / name)
    assert answers_by_rule(split.queries, split.images) == split.answers.tolist()


def test_every_official_training_label_can_be_generated_in_the_official_words(data):
    queries, questions, answers = read_shapes_labels(data / "shapes/train.large")
    rows = sorted(set(zip(queries, questions, answers)))
    split = shapes.generate([row[0] for row in rows], [row[2] for row in rows])
    assert list(zip(split.queries, split.questions, answers_by_rule(split.queries, split.images))) == rows


def test_generated_images_look_like_the_official_ones(data):
    official = read_shapes(data / "shapes/val")
    ours = shapes.generate(official.queries, official.answers)
    cells = [world.to_cells(split.images) for split in (official, ours)]
    scenes = [world.recognise(split.images) for split in (official, ours)]
    for kind in range(world.EMPTY + 1):
        theirs, own = (cell[scene == kind] for cell, scene in zip(cells, scenes))
        assert len(own) == pytest.approx(len(theirs), rel=0.15)
        assert np.abs(own.mean(0) - theirs.mean(0)).max() < 16  # of 255, in any pixel


def test_no_held_out_question_occurs_in_training_even_when_augmented(data):
    queries = list(dict.fromkeys(read_shapes_labels(data / "shapes/train.large")[0]))
    held_out = {query for name in ("val", "test") for query in read_shapes_labels(data / "shapes" / name)[0]}
    answers = [world.answer(q, np.arange(9).reshape(1, 3, 3))[0] for q in queries]
    dataset = shapes_dataset({"train": shapes.generate(queries, answers)}, augment_avoiding=held_out)
    trained = {tuple(text.split()) for options in dataset.variants.values() for text in options.values()}
    assert len(held_out) == 32
    assert trained > set(map(symbols, queries))
    assert not trained & set(map(symbols, held_out))
    added = trained - set(map(symbols, queries))
    assert not {meaning(" ".join(words)) for words in added} & set(map(meaning, held_out))


def test_queries_have_one_meaning_exactly_when_their_answers_agree():
    scenes = np.random.default_rng(0).integers(10, size=(3000, 3, 3))
    paths = [path for steps in range(3) for path in product(world.RELATIONS, repeat=steps)]
    nouns = [("red", "circle"), ("circle", "red"), ("red", "red")]
    queries = [
        world.phrase(subject, path, landmark)[0] for (subject, landmark), path in product(nouns, paths)
    ]
    pairs = {(meaning(query), world.answer(query, scenes).tobytes()) for query in queries}
    assert len(pairs) == len(dict(pairs)) == len({answers for _, answers in pairs}) < len(queries)


def test_augmented_batches_keep_their_answers_and_avoid_held_out_queries():
    queries, answers = zip(*product(QUERIES, [True, False] * 40))
    dataset = shapes_dataset(
        {"train": shapes.generate(queries, answers)}, augment_avoiding=["(is blue (above circle))"]
    )
    words, yes_no = Vocabulary.of_words(dataset.questions), Vocabulary(["no", "yes"])
    batcher = Batcher(dataset, words, yes_no)
    seen = set()
    for step, rows in enumerate(batcher.shuffled(24, 2, (0,)) * 4):
        batch = batcher[Order(rows, (step,))]
        cells = batch.per_question(batch.images).view(-1, 3, 3, 3, 10, 10).movedim(3, -1)
        texts = [" ".join(words.entries[code] for code in row if code) for row in batch.words.tolist()]
        assert answers_by_rule(texts, world.from_cells(cells.numpy() * 255)) == batch.answers.bool().tolist()
        seen.update(texts)
    assert len(seen) > 30
    assert "is blue above circle" not in seen
    with pytest.raises(AirError, match="among the training queries"):
        shapes_dataset({"train": shapes.generate(QUERIES, [True] * 3)}, augment_avoiding=QUERIES[:1])


def test_96_different_symmetries_keep_every_answer():
    assert len({(*cells, *channels, converse) for cells, channels, converse in SYMMETRIES}) == 96
    scenes = np.random.default_rng(0).integers(10, size=(200, 9))
    queries = [*QUERIES, "(is red (above (below circle)))", "(is square (left_of (above blue)))"]
    for symmetry, query in product(SYMMETRIES, queries):
        colours = np.append(np.argsort(symmetry.channels), 3)
        changed = (3 * colours[scenes // 3] + scenes % 3)[:, symmetry.cells]
        np.testing.assert_array_equal(
            world.answer(symmetry.rewrite(query), changed.reshape(-1, 3, 3)),
            world.answer(query, scenes.reshape(-1, 3, 3)),
        )
    assert [SYMMETRIES[0].rewrite(query) for query in QUERIES] == QUERIES


def test_on_a_study_a_model_sees_what_it_does_in_the_splits_own_files(data, tmp_path):
    split = data / "shapes/train.tiny"
    examples = air.load_dataset(split, dataset="shapes")
    run = air.train("mf-g2", examples, tmp_path / "run", preset="shapes", settings={"epochs": 2}, quiet=True)
    study = air.decompose(tmp_path / "study", split, dataset="shapes")
    written = air.attend(run.checkpoint, study, tmp_path / "m.npz")
    air.score(study, written.path)
    ((rows, _, output),) = infer(air.load_checkpoint(run.checkpoint), examples)
    ids = [examples.question_ids[row] for row in rows]
    air.score(study, dict(zip(ids, output.frames.unflatten(2, (3, 3)).numpy())), name="raw")
    own, raw = (study.frame_scores(name).sort_values(["row", "frame"])["air_e"] for name in ("m", "raw"))
    assert own.std() > 0.3 and len(own) == 4 * len(study.steps)
    np.testing.assert_allclose(own, raw, atol=1e-3)
    assert written.accuracy == air.predict(run.checkpoint, split).accuracy
    assert not study.source("m").info.warnings

    for side, text, message in ((31, "is a red shape red", "30×30"), (30, "Why?", "not a SHAPES query")):
        Image.new("RGB", (side, side)).save(tmp_path / "mine.png")
        record = {"question_id": "q", "image": "mine", "question": text, "regions": [{"box": [0, 0, 9, 9]}]}
        other = air.decompose(None, steps=[record], images=tmp_path)
        with pytest.raises(AirError, match=message):
            air.attend(run.checkpoint, other, tmp_path / "other.npz")


def test_what_cannot_be_generated_is_refused():
    with pytest.raises(AirError, match=r"No scene makes \(is red green\) true"):
        shapes.generate(["(is red green)"], [True])
    with pytest.raises(AirError, match="not a SHAPES query"):
        shapes.generate(["(is red (near green))"], [True])


def test_a_split_is_read_as_rgb_however_it_was_saved(tmp_path):
    split = write_split(tmp_path, query=b"\xef\xbb\xbf(is red red)\r\n\r\n", output=b"TRUE")
    (tmp_path / "val.output.gz").write_bytes(gzip.compress((tmp_path / "val.output").read_bytes()))
    (tmp_path / "val.output").unlink()
    for name in (split, tmp_path / "val.output.gz", tmp_path / "val.input.npy"):
        read = read_shapes(name)
        assert (read.queries, read.answers.tolist()) == (["(is red red)"], [True])
        assert read.images[0, 0, 0].tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"output": b"maybe\n"}, "line 1: expected true or false"),
        ({"output": b"true\nfalse\n"}, "do not line up"),
        ({"output": b""}, "is empty"),
        ({"query": "(is red red)".encode("utf-16")}, "UTF-8"),
    ],
)
def test_damaged_splits_are_named(tmp_path, changed, message):
    with pytest.raises(AirError, match=message):
        read_shapes(write_split(tmp_path, **changed))


def test_pickled_images_are_not_unpickled(tmp_path):
    split = write_split(tmp_path)
    np.save(tmp_path / "val.input.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(AirError, match="cannot be read as SHAPES images"):
        read_shapes(split)
