"""From names to a report, and several methods in one pass."""

import gc
import logging
import shutil
import weakref

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import progress
from air_eval.errors import AirError
from air_eval.evaluating import evaluate as evaluating
from air_eval.evaluating.names import model_names
from air_eval.formats.bundle import write_bundle
from air_eval.formats.features.store import ImageFeatures
from air_eval.vlm.loading import Blueprint, adapt, load_pretrained
from air_eval.vlm.repository import file_digest
from air_eval.vlm.tower import TowerAdapter
from air_eval.vlm.weights import describe_weights
from air_eval.workflow.report import Report
from tests.formats.bundles import read_replies
from tests.pretrained import tiny
from tests.pretrained.test_attend import air, counting, saved
from tests.pretrained.test_loading import tuned


@pytest.fixture
def no_report(monkeypatch):
    """Drawing it takes longer than all the rest."""
    made = Report(None, None, [], [], {}, {}, {}, [])
    monkeypatch.setattr(evaluating, "report", lambda _: made)


@pytest.fixture
def loaded(monkeypatch):
    """The names of the models that are loaded. None may be loaded while an earlier one is in memory."""
    # On some CPUs its import logs an exception, which pytest keeps with every model on the stack.
    pytest.importorskip("bitsandbytes")
    names, alive, load = [], weakref.WeakSet(), Blueprint.load

    def noting(blueprint):
        assert not alive
        names.append(blueprint.name.rpartition("/")[2])
        alive.add((adapter := load(blueprint)).model)
        return adapter

    monkeypatch.setattr(Blueprint, "load", noting)
    return names


def checkpoint(study, tmp_path, seed=0):
    rng = np.random.default_rng(0)
    images = (ImageFeatures(f"i{image}", rng.random((2, 3, 8))) for image in range(6))
    if not (store := tmp_path / "grid.safetensors").exists():
        air_eval.write_features(store, images)
    questions = {
        row.question_id: {"imageId": row.image_id, "question": row.question, "answer": "red", "semantic": []}
        for row in study.questions[:12].itertuples()
    }
    data, folder = air_eval.load_dataset(questions, store), tmp_path / str(seed) / "run"
    air_eval.train("mfb-s-soft", data, folder, preset="small", settings={"epochs": 0}, seed=seed, quiet=True)
    return folder


def arrays(path):
    with np.load(path) as bundle:
        return {name: bundle[name] for name in bundle if not name.endswith(".json")}


def test_from_a_model_an_adapter_and_a_checkpoint_to_a_report(study, tmp_path, loaded):
    tuned(tmp_path)
    gc.collect()
    loaded.clear()
    models = [tmp_path / "base", tmp_path / "tuned", checkpoint(study, tmp_path)]
    result = air("evaluate", study.path, *models, "--resolution", 96)
    assert loaded == ["base", "tuned"]
    assert [row["source"] for row in result["sources"]] == ["base", "tuned", "run"]
    assert "tuned" in (study.path / "report" / "index.html").read_text(encoding="utf-8")
    assert "tuned," in (study.path / "correlations.csv").read_text(encoding="utf-8")
    air_eval.score_baseline(study, "center")
    for model, row in zip(models, result["sources"]):
        options = {} if model == models[-1] else {"resolution": 96}
        file = air_eval.attend(model, study, tmp_path / f"by-hand-{model.name}.npz", **options).path
        by_hand = air_eval.score(study, file).scores.set_index(["question_id", "step"])["air_e"]
        centre = study.scores("center").set_index(["question_id", "step"])["air_e"]
        assert row["air_e"] == pytest.approx(by_hand.mean()) and row["low"] < row["air_e"] < row["high"]
        assert row["lead"] == pytest.approx((by_hand - centre).mean(), abs=1e-6)
        gc.collect()


def test_a_repeated_command_does_only_what_is_left(study, tmp_path, loaded, no_report, monkeypatch):
    models = [saved("blip", tmp_path / "a"), saved("llava-crop", tmp_path / "b"), checkpoint(study, tmp_path)]
    photos, encode = [], TowerAdapter._through_tower

    def stopping(adapter, photo, keeper):
        photos.append(photo)
        if len(photos) == 6 + 3:
            raise KeyboardInterrupt
        return encode(adapter, photo, keeper)

    monkeypatch.setattr(TowerAdapter, "_through_tower", stopping)
    with pytest.raises(KeyboardInterrupt):
        air_eval.evaluate(study, models, batch_size=2)
    gc.collect()
    assert air_eval.evaluate(study, models, batch_size=2).sources["reused"].tolist() == [True, False, False]
    assert (loaded, len(photos)) == (["a", "b", "b"], 9 + 4)
    air_eval.remove(study, "b")
    (study.path / "attended" / "a.npz").unlink()
    assert air_eval.evaluate(study, models, replace=True).sources["reused"].tolist() == [True, False, True]
    assert len(loaded) == 3
    shown = CliRunner().invoke(app, ["evaluate", str(study.path), str(models[0]), "--method", "mean"]).stdout
    assert "a-mean" in shown and list(air_eval.open_study(study).sources) == ["a", "run", "b", "a-mean"]


def test_other_settings_weights_or_photos_are_never_reused(study, tmp_path, no_report):
    folder = saved("qwen2-vl", tmp_path / "qwen")
    air_eval.evaluate(study, folder, limit=2)
    for options, message in [
        ({"limit": 3}, r"questions '2 \(.*, not '3 "),
        ({"resolution": 32}, "resolution 'default', not '32'"),
        ({"instruction": ""}, "instruction 'Answer.*, not 'none'"),
        ({"precision": "bfloat16"}, "precision 'float32', not 'bfloat16'"),
        ({"quantise": "4bit"}, "quantisation 'none'"),
        ({"layers": True}, "layers 'none'"),
        ({"step_maps": False}, "step maps 'question'"),
    ]:
        with pytest.raises(AirError, match=message):
            air_eval.evaluate(study, folder, **{"limit": 2} | options)
    Image.new("RGB", (100, 60)).save(study.photo("i0"))
    with pytest.raises(AirError, match="questions"):
        air_eval.evaluate(study, folder, limit=2)
    before = air_eval.evaluate(study, folder, limit=2, replace=True).sources
    model, _ = tiny.build("qwen2-vl")
    with torch.no_grad():
        model.get_decoder().layers[0].input_layernorm.weight += 1
    model.save_pretrained(folder)
    with pytest.raises(AirError, match="before it changed"):
        air_eval.evaluate(study, folder, limit=2)
    air_eval.remove(study, "qwen")
    with pytest.raises(AirError, match=r"qwen\.npz is of another model"):
        air_eval.evaluate(study, folder, limit=2)
    assert air_eval.evaluate(study, folder, limit=2, replace=True).sources["air_e"][0] != before["air_e"][0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_any_edit_of_a_tensor_changes_its_files_digest(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("air_eval.vlm.weights._CHUNK", 100_000)
    matrix = (torch.randn(512, 512, generator=torch.Generator().manual_seed(0)) * 2**26).to(dtype)
    versions = [matrix, matrix.reshape(256, -1), matrix[[0, 2, 1, *range(3, 512)]]]
    for place in [(0, 1), (300, 400), (511, 511)]:
        versions.append(matrix.clone())
        versions[-1].view(torch.uint8)[place[0], place[1] * dtype.itemsize] ^= 1  # its lowest bit
    digests = []
    for values in [*versions, matrix]:
        save_file({"w": values, "none": torch.ones(0, 4), "one": torch.tensor(1)}, tmp_path / "w.safetensors")
        digests.append(file_digest(tmp_path / "w.safetensors"))
    assert len(set(digests)) == len(versions) and digests[0] == digests[-1]


@pytest.mark.parametrize("quantise", [None, "4bit", "8bit"])
def test_the_recorded_digest_tells_edited_weights(quantise, tmp_path):
    model, processor = tiny.build("llava-crop")
    digests = []
    for number, factor in enumerate(
        [1, 1, 2]
    ):  # Once quantised, doubled weights differ only in their scales.
        model.get_decoder().layers[0].self_attn.o_proj.weight.data[-2:] *= factor
        for part in (model, processor):
            part.save_pretrained(tmp_path / str(number))
        digests.append(load_pretrained(tmp_path / str(number), quantise=quantise).settings["weights"])
    assert digests[0] == digests[1] != digests[2]
    assert describe_weights(model.bfloat16()) == describe_weights(model.float())


def test_checkpoints_of_one_name(study, tmp_path, no_report):
    first, second = checkpoint(study, tmp_path), checkpoint(study, tmp_path, seed=1)
    air_eval.evaluate(study, first)
    with pytest.raises(AirError, match="'run' is of another model"):
        air_eval.evaluate(study, second)
    both = air_eval.evaluate(study, [first, second / "model.safetensors"]).sources
    assert both[["source", "reused"]].to_numpy().tolist() == [["run", True], ["1-run", False]]
    assert {record.info.group for record in study.sources.values()} == {"models"}
    air_eval.evaluate(study, first, group="first")
    assert air_eval.evaluate(study, [first, second]).sources["reused"].all()
    assert [record.info.group for record in study.sources.values()] == ["first", "models"]


def test_no_model_takes_the_source_of_another(study, tmp_path, no_report):
    def evaluated(*names, **options):
        return air_eval.evaluate(study, [tmp_path / name for name in names], limit=2, **options).sources

    saved("llava-crop", folder := tmp_path / "tuned")
    first = evaluated("tuned")["air_e"][0]
    for copy in ("v1", "v2", "v3"):
        shutil.copytree(folder, tmp_path / copy)
    model, _ = tiny.build("llava-crop")
    model.get_decoder().layers[0].input_layernorm.weight.data += 1
    model.save_pretrained(folder)
    with pytest.raises(AirError, match="Two sources"):
        evaluated("v1", "tuned", names=["tuned", "tuned"], replace=True)
    both = evaluated("v1", "tuned", replace=True).set_index("source")["air_e"]
    assert both["v1"] == first != both["tuned"]
    assert evaluated("v2", "v3")[["source", "reused"]].to_numpy().tolist() == [["v1", True], ["v3", False]]


@pytest.mark.parametrize("run", [air_eval.evaluate, air_eval.attend])
def test_a_run_that_stops_between_its_files_resumes(run, study, tmp_path, no_report, monkeypatch):
    encoded, folder = counting(adapter := adapt(*tiny.build("blip"))), study.path / "attended"
    arguments = (study, adapter) if run is air_eval.evaluate else (adapter, study, folder / "maps.npz")

    def stopping(path, records, info):
        if info.settings["method"] == "mean":
            raise KeyboardInterrupt
        write_bundle(path, records, info)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("air_eval.vlm.attend.write_bundle", stopping)
        run(*arguments, method=["contrast", "mean"], limit=2)
    run(*arguments, method=["contrast", "mean"], limit=2)
    assert len(encoded) == 2 and [file.suffix for file in folder.iterdir()] == [".npz", ".npz"]


def test_another_unfinished_run_is_refused_before_any_loads(study, tmp_path, loaded, no_report, monkeypatch):
    models = [saved("blip", tmp_path / "a"), saved("llava-crop", tmp_path / "b")]

    def stopping(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("air_eval.vlm.attend.write_bundle", stopping)
        air_eval.evaluate(study, models[1], limit=2)
    gc.collect()
    for options in [{"layers": True}, {"precision": "bfloat16"}]:
        with pytest.raises(AirError, match=f"(?s)unfinished run has {next(iter(options))}.*No model was run"):
            air_eval.evaluate(study, models, **options)
    with pytest.raises(AirError, match="unfinished run has layers"):
        air_eval.attend(models[1], study, study.path / "attended" / "b.npz", layers=True)
    model, _ = tiny.build("llava-crop")
    model.lm_head.weight.data += 1
    model.save_pretrained(models[1])
    with pytest.raises(AirError, match="unfinished run has files"):
        air_eval.evaluate(study, models)
    assert loaded == ["b"]
    assert len(air_eval.evaluate(study, models, limit=2, replace=True).sources) == 2


def test_every_model_is_checked_before_the_first_runs(study, tmp_path, loaded):
    good, blip = saved("llava-crop", tmp_path / "good"), saved("blip", tmp_path / "blip")
    with pytest.raises(
        AirError, match=r"(?s)blip: A blip model does not look.*typo: no such.*No model was run"
    ):
        air_eval.evaluate(study, [good, blip, tmp_path / "typo"], generate=True)
    air_eval.score(study, {"0cup0": np.eye(3)}, name="Mine")
    for models, options, message in [
        ([good, good], {}, "given twice"),
        ([good, blip], {"names": ["x", "X"]}, "Two sources"),
        ([good, blip], {"names": ["x"]}, "each of the 2"),
        ([good, blip], {"names": ["x", "Mine"]}, "'Mine' was made another way"),
        ([good], {"names": ["mine"], "replace": True}, "Give another"),
        ([good], {"features": "store"}, "is for checkpoints"),
        ([], {}, "at least one"),
    ]:
        with pytest.raises(AirError, match=message):
            air_eval.evaluate(study, models, **options)
    assert not loaded and not (study.path / "attended").exists()


def test_a_model_in_memory(study, no_report):
    encoded = counting(adapter := adapt(*tiny.build("blip")))
    for _ in range(2):
        result = air_eval.evaluate(study, adapter, names=["mine"], method=["contrast", "mean"], limit=2)
    assert result.sources["source"].tolist() == ["mine", "mine-mean"] and len(encoded) == 2


def test_names(tmp_path):
    assert model_names(["org/Big-VL", "a/same", "b/Same"]) == ["Big-VL", "a-same", "b-Same"]
    folders = [tmp_path / "lr3" / "checkpoint-500", tmp_path / "lr4" / "final_model", tmp_path / "v1.5"]
    for folder in folders:
        folder.mkdir(parents=True)
    assert model_names(folders) == ["lr3-checkpoint-500", "lr4-final_model", "v1.5"]


@pytest.mark.parametrize(
    ("name", "methods", "options"),
    [
        ("blip", ["heads", "gradient", "contrast", "rollout"], {}),
        ("idefics3-tiles", ["relative", "heads", "rollout", "gradient"], {}),
        ("qwen2-vl", ["mean", "lens", "heads"], {"generate": True, "max_tokens": 5}),
    ],
)
def test_several_methods_share_one_pass_and_give_what_each_does_alone(
    name, methods, options, study, tmp_path, monkeypatch
):
    monkeypatch.setattr("air_eval.vlm.attend.CHOOSING_QUESTIONS", 5)
    encoded = counting(adapter := adapt(*tiny.build(name)))
    paths = air_eval.attend(
        adapter, study, tmp_path / "all.npz", method=methods, layers=True, **options
    ).paths
    assert len(encoded) == 6 + 3 * bool(options)  # Heads are chosen on short answers.
    assert paths == {method: tmp_path / f"all-{method}.npz" for method in methods}
    for method, path in paths.items():
        alone = air_eval.attend(
            adapter, study, tmp_path / f"{method}.npz", method=method, layers=True, **options
        )
        together, expected = arrays(path), arrays(alone.path)
        assert together.keys() == expected.keys() >= {"attention_0", "frames_0", "steps_0"}
        for key, values in expected.items():
            np.testing.assert_allclose(together[key], values, atol=1e-4 * values.max(initial=0))
        first, second = air_eval.score(study, [path, alone.path]).sources
        assert first.info == second.info
        assert [one.text for _, one in read_replies(path)] == [
            one.text for _, one in read_replies(alone.path)
        ]


def test_the_time_left_is_of_this_runs_speed(monkeypatch, caplog):
    now = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with caplog.at_level(logging.INFO, "air_eval"):
        for size in progress.track_questions([1, 2, 100], [1, 2, 100], "Big", total=1000):
            now[0] += 40 * size
    assert caplog.messages == ["Big: 900 of 1,000 questions, 1 h 7 min left."]


def test_the_command_says_a_warning_as_it_arises_and_with_the_findings(study, tmp_path, caplog):
    model = saved("llava-crop", tmp_path / "model")
    shown = CliRunner().invoke(app, ["evaluate", str(study.path), str(model), "--limit", "4"]).stdout
    assert [text.count("replies hold no answer") for text in (caplog.text, shown)] == [1, 1]
