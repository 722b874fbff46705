"""What is done with a checkpoint: loading it, attending and predicting."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import air_eval as air
from air_cli.main import app
from air_eval.models import registry
from air_eval.models.checkpoint import save_checkpoint
from air_eval.models.inference import infer
from air_eval.synthetic.world import WorldSize, write_world
from tests.models.toy import toy_batch

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1"


def trained(model, world, out, kind="object", seed=0):
    data = air.load_dataset(
        world.questions("train"), world.features(kind), scene_graphs=world.scene_graphs("train")
    )
    settings = {"epochs": 2, "batch_size": 32}
    return air.train(model, data, out, preset="small", settings=settings, seed=seed, quiet=True).checkpoint


@pytest.fixture(scope="module")
def checkpoint(world, tmp_path_factory):
    return trained("updown-o-soft", world, tmp_path_factory.mktemp("run"))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_an_unfinished_model_says_so_beside_its_scores(checkpoint, study, tmp_path):
    loaded = air.load_checkpoint(checkpoint)
    save_checkpoint(tmp_path / "early", loaded.model, msgspec.structs.replace(loaded.card, finished=False))
    for name, path in (("done", checkpoint), ("early", tmp_path / "early")):
        air.score(study, air.attend(path, study, tmp_path / f"{name}.npz").path)
        assert ("unfinished" in " ".join(study.sources[name].info.warnings)) == (name == "early")


def test_half_precision_features_reach_the_model_as_the_store_gives_them(checkpoint, validation):
    ((rows, batch, _),) = infer(air.load_checkpoint(checkpoint), validation)
    ids = [validation.image_ids[row] for row in rows]
    assert validation.images.read(ids, as_stored=True).features.dtype == np.float16
    torch.testing.assert_close(
        batch.per_question(batch.images),
        torch.from_numpy(validation.images.read(ids).features),
        rtol=0,
        atol=0,
    )


def test_a_version_1_checkpoint_still_gives_its_outputs():
    loaded, expected = air.load_checkpoint(FIXTURE), json.loads((FIXTURE / "outputs.json").read_text())
    data = air.load_dataset(FIXTURE / "questions.json", FIXTURE / "features.safetensors")
    ((_, _, output),) = infer(loaded, data)
    for name, values in expected.items():
        torch.testing.assert_close(getattr(output, name), torch.tensor(values), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "kind", "frame_kind"),
    [("mfb-s-soft", "grid", "glimpse"), ("mutan-o-trans", "object", "head"), ("ban-air-m", "object", "step")],
)
def test_score_takes_what_attend_writes(world, study, tmp_path, model, kind, frame_kind):
    """The same scores must come from the model's raw output, with the geometry given by hand."""
    path = trained(model, world, tmp_path / "run", kind)
    run("attend", path.parent, study.path, "--out", tmp_path / "model.npz", "--batch-size", 7)
    run("score", study.path, tmp_path / "model.npz")

    loaded, data = air.load_checkpoint(path), air.load_dataset(world.questions("val"), world.features(kind))
    ((rows, _, output),) = infer(loaded, data)
    ids, study = [data.question_ids[row] for row in rows], air.open_study(study.path)
    geometry = {"grid": (7, 7)} if kind == "grid" else {"boxes": world.boxes}
    air.score(study, dict(zip(ids, output.attention.numpy())), name="raw", **geometry)
    assert study.scores("model")["air_e"].notna().any()
    np.testing.assert_allclose(study.scores("model")["air_e"], study.scores("raw")["air_e"], atol=2e-3)

    frames = study.frame_scores("model").groupby("question")["frame"].nunique()
    counts = (
        output.frames.shape[1] if output.frame_counts is None else output.frame_counts.numpy()[frames.index]
    )
    assert study.source("model").info.frame_kind == frame_kind and (frames == counts).all()
    answers = study.answers("model").set_index("question_id").loc[ids]
    chances = [dict(zip(loaded.card.answers, row)) for row in output.logits.softmax(1).tolist()]
    assert answers["prediction"].tolist() == [max(chance, key=chance.get) for chance in chances]
    right = [chance.get(data.answers[row], 0) for chance, row in zip(chances, rows)]
    np.testing.assert_allclose(answers["performance"], right, atol=1e-5)


@pytest.mark.parametrize("model", ["updown-air-m", "updown-air-m-single"])
def test_air_m_has_step_maps_where_it_predicts_the_studys_operations(
    world, training, tmp_path, model, caplog
):
    settings = {"epochs": 8, "batch_size": 16}
    path = air.train(
        model, training, tmp_path / "run", preset="small", settings=settings, quiet=True
    ).checkpoint
    study = air.decompose(None, world.questions("train"), world.scene_graphs("train"), synthetic=True)
    (record,) = air.score(study, air.attend(path, study, tmp_path / "m.npz").path).sources
    if model.endswith("single"):
        assert not record.step_maps and "step maps" not in caplog.text
        return
    # The training set numbers the operations, in its own way to them.
    agree = []
    for rows, batch, output in infer(air.load_checkpoint(path), training):
        _, wanted, _ = training.programs.take(rows, batch.per_question(batch.boxes))
        for row, predicted, count, own in zip(
            rows, output.operations.argmax(-1), output.frame_counts, wanted
        ):
            agree += [training.question_ids[row]] * (predicted[:count].tolist() == own[own > 0].tolist())
    assert 0 < len(agree) < len(training) and f"for {len(training) - len(agree)} of" in caplog.text
    scores, frames = study.scores("m").set_index("row"), study.frame_scores("m").query("frame == step")
    expected = frames.set_index("row")["air_e"].reindex(scores.index).where(scores["question_id"].isin(agree))
    np.testing.assert_allclose(scores["own_step"], expected, atol=1e-6)


def test_predict_writes_the_submission_and_counts_what_it_cannot_answer(world, checkpoint, tmp_path):
    questions = json.loads(world.questions("val").read_text())
    unanswered, elsewhere, *known = questions
    del questions[unanswered]["answer"], questions[unanswered]["semantic"]
    questions[elsewhere]["imageId"] = "n161313"
    (tmp_path / "q.json").write_text(json.dumps(questions))
    arguments = "predict", checkpoint, "--questions", tmp_path / "q.json", "--out", tmp_path / "s.json"
    printed = json.loads(run(*arguments, "--json"))
    said = {row["questionId"]: row["prediction"] for row in json.loads((tmp_path / "s.json").read_text())}
    assert list(said) == [unanswered, *known] and printed["left_out"] == {"no features for the image": 1}
    assert printed["accuracy"] == pytest.approx(np.mean([said[i] == questions[i]["answer"] for i in known]))
    with pytest.raises(air.AirError, match="replace=True"):
        run(*arguments)


def test_predict_takes_gqas_submission_questions(checkpoint, tmp_path):
    questions = {"07": {"imageId": "0000001", "question": "Is the zebra asleep?", "isBalanced": False}}
    (tmp_path / "q.json").write_text(json.dumps(questions))
    assert "Questions answered: 1. The file has no answers" in run(
        "predict", checkpoint, "--questions", tmp_path / "q.json"
    )


def test_an_ensemble_averages_probabilities(world, validation, checkpoint, tmp_path):
    paths = [checkpoint, trained("ban", world, tmp_path)]
    mean = sum(next(infer(air.load_checkpoint(path), validation))[2].logits.softmax(1) for path in paths) / 2
    np.testing.assert_allclose(air.predict(paths, validation).answers["confidence"], mean.amax(1), atol=1e-6)


def test_a_checkpoint_finds_features_that_moved_with_it(world, tmp_path):
    shutil.copytree(world.folder, tmp_path / "old" / "world")
    trained("question-only", type(world)(tmp_path / "old" / "world"), tmp_path / "old" / "run")
    new = (tmp_path / "old").rename(tmp_path / "new")
    assert air.load_checkpoint(new / "run").find_features() == new / "world/features/object.safetensors"


def test_the_wrong_features_are_refused(world, study, checkpoint, tmp_path):
    with pytest.raises(air.AirError, match="takes object features"):
        air.attend(checkpoint, study, tmp_path / "a.npz", features=world.features("grid"))
    assert not (tmp_path / "a.npz").exists()


def test_features_of_another_world_dataset_or_network_are_refused(world, checkpoint, tmp_path):
    other = write_world(tmp_path / "other", WorldSize(train_scenes=1, val_scenes=1), seed=1)
    with pytest.raises(air.AirError, match="none of the images"):
        air.predict(checkpoint, other.questions("val"))
    assert air.predict(checkpoint, other.questions("val"), features=other.features("object")).accuracy >= 0
    with pytest.raises(air.AirError, match="was trained on gqa"):
        air.predict(checkpoint, world.questions("val"), dataset="vqa")
    image = air.open_features(world.features("object"))["0000000"]
    air.write_features(tmp_path / "store", [image], settings={"layer": "layer3"})
    with pytest.raises(air.AirError, match="layer: layer3"):
        air.predict(checkpoint, world.questions("val"), features=tmp_path / "store")


def test_answers_are_compared_as_score_compares_them(world, study, checkpoint, tmp_path, caplog):
    questions = json.loads(world.questions("val").read_text())
    for question in questions.values():
        question["answer"] = question["answer"].title() + "."
    written = air.decompose(None, questions, world.scene_graphs("val"))
    plain, titled = (air.attend(checkpoint, s, tmp_path / f"{n}.npz") for n, s in enumerate((study, written)))
    assert plain.accuracy == titled.accuracy > 0
    for result in (plain, titled):
        air.score(study, result.path)
    assert study.answers("0")["performance"].equals(study.answers("1")["performance"])

    air.predict(checkpoint, {"1": {"imageId": "0000000", "question": "Quelle couleur?", "answer": "rouge"}})
    assert "100% of the questions' words" in caplog.text and "right answer to 1 of 1 " in caplog.text


def test_a_model_attends_on_a_study_of_ones_own_and_is_graded_by_its_rule(world, tmp_path):
    path, store = trained("updown-air-m", world, tmp_path / "run"), world.features("object")
    asked = next(iter(json.loads(world.questions("val").read_text()).values()))
    ((_, _, output),) = infer(air.load_checkpoint(path), air.load_dataset({"1": asked}, store))
    chances = dict(zip(air.load_checkpoint(path).card.answers, output.logits.softmax(1)[0].tolist()))
    best, second, third = sorted(chances, key=chances.get, reverse=True)[:3]
    steps = [{"operation": "spot", "regions": [{"polygon": [[5, 5], [90, 10], [40, 80]]}]}]
    common = {"image": asked["imageId"], "question": asked["question"], "width": 100, "height": 100}
    answers = {"either": [f"The {second}!", f"the {best}"], "other": third, "unknown": None}
    records = [common | {"question_id": i, "answer": a, "steps": steps} for i, a in answers.items()]
    study = air.decompose(tmp_path / "study", steps=records)
    with pytest.raises(air.AirError, match="not known to be the same"):
        air.attend(path, study, tmp_path / "m.npz")
    written = air.attend(path, study, tmp_path / "m.npz", features=store)
    air.score(study, written.path)
    assert written.accuracy == study.source("m").accuracy == 0.5
    assert study.scores("m")["air_e"].notna().all()
    assert "was not checked" in " ".join(study.source("m").info.warnings)
    given = study.answers("m").set_index("question_id")["performance"]
    assert given["either"] == pytest.approx(chances[best] + chances[second], abs=1e-5)
    assert given["other"] == pytest.approx(chances[third], abs=1e-5)


def test_a_limit_is_counted(study, checkpoint, tmp_path):
    assert air.attend(checkpoint, study, tmp_path / "a.npz", limit=5).left_out == {"beyond the limit": 43}
    with pytest.raises(air.AirError, match="at least 1"):
        air.attend(checkpoint, study, tmp_path / "b.npz", limit=-5)


def test_an_installed_package_adds_a_model_but_cannot_replace_one(world, tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[air_eval.models]\nmine = my_models\n")
    (tmp_path / "my_models.py").write_text(
        "from air_eval.models.registry import find_model, register_model, register_training_format\n"
        "register_training_format('mine', lambda files: files.questions)\n"
        "ban = find_model('ban')\n"
        "register_model('MyNet', ban.build, ban.presets, features='object', summary='')\n"
    )
    ban = registry.find_model("ban")
    with monkeypatch.context() as patch:
        for table in (registry.MODELS, registry.FORMATS):
            patch.setattr(table, "_entries", dict(table.items()))
            patch.setattr(table, "_has_plugins", False)
        patch.syspath_prepend(tmp_path)
        assert air.load_dataset("any", dataset="Mine") == (Path("any"),)
        path = trained("MyNet", world, tmp_path / "run")
        assert air.load_checkpoint(path).card.model == "mynet"
    with pytest.raises(air.AirError, match="Register that model first"):
        air.load_checkpoint(path)
    with pytest.raises(air.AirError, match="is a built-in model"):
        air.register_model("BAN", ban.build, ban.presets, features="any", summary="")
    with pytest.raises(air.AirError, match="is a built-in training format"):
        registry.register_training_format("CLEVR", print)


def test_another_file_is_not_taken_for_a_checkpoint(checkpoint, tmp_path):
    (tmp_path / "cut").write_bytes(checkpoint.read_bytes()[:-100])
    torch.save({"weights": toy_batch().images}, tmp_path / "pickled")
    save_file({}, tmp_path / "bare")
    save_file({}, tmp_path / "newer", {"air_checkpoint": '{"format_version": 2}'})
    messages = {"cut": "cut short", "pickled": "cannot be read", "bare": "no settings", "newer": "version 2"}
    for name, message in messages.items():
        with pytest.raises(air.AirError, match=message):
            air.load_checkpoint(tmp_path / name)


def test_air_m_trains_and_attends_on_real_gqa(data, tmp_path):
    questions, graphs = data / "gqa/questions.json", data / "gqa/scene_graphs.json"
    store = air.make_features(data / "gqa/bottom_up.tsv.gz", tmp_path / "store").store
    real = air.load_dataset(questions, store.path, scene_graphs=graphs)
    study, means = air.decompose(tmp_path / "study", questions, graphs), []
    for epochs in (0, 30):
        settings = {"epochs": epochs, "rate": 1e-3, "gain": 1}
        path = air.train(
            "updown-air-m", real, tmp_path / str(epochs), preset="small", settings=settings
        ).checkpoint
        air.score(study, air.attend(path, study, tmp_path / f"{epochs}.npz").path)
        means.append(study.scores(str(epochs))["air_e"].mean())
    assert len(real) + real.left_out["no features for the image"] == 1823
    assert means[1] > means[0] + 0.5
