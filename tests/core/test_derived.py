"""Nothing that is made from a source outlives it, and no number silently depends on what was kept."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import air_eval
from air_eval import AirError
from air_eval.analysis.metrics import METRICS, Metric, air_e
from air_eval.workflow import baselines, report
from tests.core import dense
from tests.core.samples import dense_scores, random_world
from tests.core.test_closed_form import random_boxes

QUESTIONS, SCENES = random_world(np.random.default_rng(2), images=8, questions=30)
ANSWERS = {key: number / 30 for number, key in enumerate(QUESTIONS)}


@pytest.fixture
def study(tmp_path):
    return air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES, cooccurrence=SCENES)


def score(study, name="M", seed=0, shape=(3, 3), **options):
    rng = np.random.default_rng(seed)
    maps = {key: rng.random(shape) for key in QUESTIONS}
    return air_eval.score(study, maps, name=name, answers=ANSWERS, replace=True, **options)


def detector(seed):
    """Boxes, and the mean AiR-E of equal weights on them by the dense version."""
    rng = np.random.default_rng(seed)
    boxes = {
        key: np.clip(random_boxes(rng, s, 5), 0, [s["width"], s["height"]] * 2) for key, s in SCENES.items()
    }
    scores = dense_scores(
        QUESTIONS, SCENES, lambda i, *size: dense.paint(np.ones(5), boxes[QUESTIONS[i]["imageId"]], *size)
    )
    return boxes, np.nanmean(scores)


def files_of(study):
    return {path.relative_to(study.folder).as_posix() for path in study.folder.rglob("*")}


@pytest.mark.parametrize(
    "change", [lambda study: score(study, seed=1), lambda study: air_eval.remove(study, "M")]
)
def test_what_was_made_from_a_source_goes_with_it(study, change, caplog):
    score(study)
    score(study, "N", 2)
    air_eval.score_baseline(study, "shuffled", source="N", name="of N")
    before = files_of(study)
    air_eval.score_baseline(study, "shuffled", source="M")
    air_eval.score_baseline(study, "shuffled", source="shuffled", name="twice")
    air_eval.correlate(study)
    air_eval.show(study, "00")
    air_eval.report(study, questions=1)
    change(study)
    assert set(air_eval.open_study(study.folder).sources) - {"M"} == {"N", "of N"}
    assert files_of(study) <= before
    assert "Removed shuffled, which was made from the earlier M" in caplog.text


def test_a_new_source_or_the_same_decomposition_outdates_nothing(study):
    score(study)
    air_eval.score_baseline(study, "shuffled")
    air_eval.correlate(study)
    score(study, "N")
    again = air_eval.decompose(study.folder, QUESTIONS, SCENES, cooccurrence=SCENES)
    assert list(again.sources) == ["M", "shuffled", "N"]
    assert (study.folder / "correlations.csv").exists()


def test_new_wording_keeps_the_scores_but_not_what_shows_the_old(study):
    score(study)
    (figure,) = air_eval.show(study, "00").paths
    reworded = {key: asked | {"question": "Really?"} for key, asked in QUESTIONS.items()}
    assert list(air_eval.decompose(study.folder, reworded, SCENES, cooccurrence=SCENES).sources) == ["M"]
    assert not figure.exists()
    assert air_eval.show(study, "00").question == "Really?"


def test_a_baseline_cannot_replace_its_own_source(study):
    score(study)
    with pytest.raises(AirError, match="cannot take the place of M"):
        air_eval.score_baseline(study, "shuffled", name="M", replace=True)


@pytest.mark.parametrize(
    ("module", "moment", "command"),
    [
        (report, "report_page", air_eval.report),
        (report, "publish", air_eval.report),
        (report, "report_page", lambda study: air_eval.report(study, out=study.folder.parent / "out")),
        (baselines, "add_sources", lambda study: air_eval.score_baseline(study, "shuffled")),
    ],
)
def test_a_command_that_a_rescore_overtakes_leaves_nothing(study, monkeypatch, module, moment, command):
    score(study)
    before, real = set(study.folder.parent.rglob("*")), getattr(module, moment)

    def overtaken(*arguments, **options):
        score(study, seed=1)
        return real(*arguments, **options)

    monkeypatch.setattr(module, moment, overtaken)
    with pytest.raises(AirError, match="M was scored again"):
        command(study)
    assert set(study.folder.parent.rglob("*")) == before


def as_first_released(study, **records):
    """Take the stamps away, and put some other records in."""
    path = study.folder / "study.json"
    manifest = json.loads(path.read_bytes())
    manifest["sources"] |= records
    for part in (manifest, *manifest["sources"].values()):
        part.pop("stamp", None)
    path.write_text(json.dumps(manifest))
    return manifest


def test_an_outdated_baseline_in_a_study_without_stamps_is_noticed(study):
    score(study)
    air_eval.score_baseline(study, "shuffled")
    record = as_first_released(study)["sources"]["shuffled"]
    stored = {study.folder / name: (study.folder / name).read_bytes() for name in record["files"]}
    assert air_eval.compare(study, "M", "shuffled")["n"].any()
    score(study, seed=1)
    assert list(study.sources) == ["M"]

    for path, content in stored.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    as_first_released(study, shuffled=record)
    with pytest.raises(AirError, match="shuffled was made from an earlier M"):
        air_eval.compare(study, "M", "shuffled")


def stored_without_grades(study, name, performance, predictions, kind):
    """Put answers into a source as the first release wrote them."""
    path = study.folder / f"sources/{name}/answers.parquet"
    table = pq.read_table(path).drop_columns("correct")
    table = table.set_column(2, "performance", [np.array(performance, float)])
    pq.write_table(table.set_column(3, "prediction", [predictions]), path)
    record = as_first_released(study)["sources"][name]
    as_first_released(study, **{name: record | {"performance": kind}})


def test_answers_without_grades_are_graded_and_checked_as_new_ones_are(study):
    for name in ("NA", "Judged", "Confident"):
        score(study, name)
    stored_without_grades(study, "NA", [1, 0, 0] * 10, ["yes", "no", "NA"] * 10, "correct")
    stored_without_grades(study, "Judged", [0.4] * 30, ["yes, it is"] * 30, "probability")
    stored_without_grades(study, "Confident", [0.9] * 30, ["yes", "no"] * 15, "probability")
    made = air_eval.report(study, questions=1)
    accuracy = made.tables["all-sources"].query("block == 'Accuracy'").set_index("Attention")
    assert accuracy[["questions", "all"]].T.to_dict("list") == {"NA": [20, 0.5], "Confident": [30, 0.5]}
    assert [note.split(":")[0] for note in made.notes] == ["Warning about Judged", "Warning about Confident"]


def test_scores_of_a_metric_do_not_meet_another_definition_of_it(study, monkeypatch):
    def define(factor):
        monkeypatch.setitem(METRICS, "mine", Metric("Mine", lambda *given: factor * air_e(*given), True))

    define(2)
    score(study, metrics=["mine"])
    define(2)
    ours, usual = (air_eval.compare(study, "M", "center", metric=name) for name in ("mine", "air_e"))
    np.testing.assert_allclose(ours["difference"], 2 * usual["difference"])
    define(3)
    with pytest.raises(AirError, match="another definition of mine"):
        air_eval.compare(study, "M", "center", metric="mine")


def test_results_under_the_studys_own_names_are_the_studys(study):
    score(study)
    paths = [study.folder / name for name in ("correlations.csv", "show/mine.svg", "report/index.html")]
    air_eval.correlate(study, out=paths[0])
    air_eval.show(study, "00", out=paths[1])
    air_eval.report(study, questions=1, out=paths[2].parent)
    assert all(path.exists() for path in paths)
    air_eval.remove(study, "M")
    assert not any(path.exists() for path in paths)


def test_outdated_files_behind_a_link_stop_the_change(study, tmp_path):
    score(study)
    air_eval.show(study, "00")
    (study.folder / "show").symlink_to((study.folder / "show").rename(tmp_path / "elsewhere"))
    with pytest.raises(AirError, match="outside this folder"):
        air_eval.remove(study, "M")
    assert list(air_eval.open_study(study.folder).sources) == ["M"]


def test_proposals_are_those_of_the_source_beside_them(study):
    (first, first_mean), (second, second_mean) = detector(1), detector(2)
    score(study, "A", shape=5, boxes=air_eval.BoxFile(first, size="scene"))
    score(study, "B", shape=5, boxes=air_eval.BoxFile(second, size="scene"))
    for stores in (False, True):
        if stores:
            air_eval.score_baseline(study, "proposals", source="A")
        for name, mean in (("A", first_mean), ("B", second_mean)):
            assert air_eval.compare(study, name, "proposals")["second"].iloc[-1] == pytest.approx(mean)
    air_eval.score_baseline(study, "shuffled", source="B")
    assert air_eval.compare(study, "shuffled", "proposals").attrs["second"] == "proposals of B"
    air_eval.remove(study, "proposals", "A")
    air_eval.score_baseline(study, "proposals", boxes=air_eval.BoxFile(first, size="scene"))
    table = air_eval.compare(study, "B", "proposals")
    assert (table.attrs["second"], table["second"].iloc[-1]) == ("proposals of B", pytest.approx(second_mean))
    means = air_eval.report(study, questions=1).tables["all-sources"].query("block == 'AiR-E'")
    means = means.set_index("Attention")["all"][["proposals", "proposals of B"]]
    assert means.tolist() == pytest.approx([first_mean, second_mean])


@pytest.mark.parametrize("keep_maps", [0, 1e-6, 512])
def test_proposals_do_not_depend_on_the_maps_that_were_kept(study, keep_maps):
    boxes, mean = detector(1)
    boxes = {key: [*own, *[[0, 0, 0, 0]] * int(key)] for key, own in boxes.items()}
    maps = {key: np.arange(len(boxes[asked["imageId"]])) + 1.0 for key, asked in QUESTIONS.items()}
    air_eval.score(study, maps, name="M", boxes=air_eval.BoxFile(boxes, size="scene"), keep_maps=keep_maps)
    assert (study.sources["M"].maps_kept == 30) == (keep_maps == 512)
    table = air_eval.compare(study, "M", "proposals")
    assert (table["second"].iloc[-1], table.attrs["warnings"]) == (pytest.approx(mean), [])
    assert air_eval.score_baseline(study, "proposals").scores["air_e"].mean() == pytest.approx(mean)


def test_what_does_depend_on_them_says_so(study):
    maps = {key: np.eye(2 + number % 2) for number, key in enumerate(QUESTIONS)}
    air_eval.score(study, maps, name="M", keep_maps=1e-6)
    air_eval.score_baseline(study, "shuffled")
    assert "only the first 15 of the 30 maps" in air_eval.compare(study, "M", "shuffled").attrs["warnings"][0]
    assert air_eval.similarity(study, "M", "M").summary["warnings"].str.contains("15 of 30").all()
