import json
import re
import shutil
import sys
from inspect import signature

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from air_cli.main import app
from air_eval import attend_checkpoint, attend_pretrained
from air_eval.attending import attend
from air_eval.errors import AirError
from air_eval.formats import journal
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import write_features
from air_eval.formats.photos import read_photo
from air_eval.models.data.loading import load_dataset
from air_eval.models.train import train
from air_eval.study.study import open_study
from air_eval.vlm.geometry import Layout, View, token_grid
from air_eval.vlm.loading import adapt, load_pretrained
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS
from air_eval.vlm.reading import Reading
from air_eval.workflow.score import score, score_maps
from tests.pretrained import tiny


def air(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def saved(name, folder):
    for part in tiny.build(name):
        part.save_pretrained(folder)
    return folder


def stored_maps(study, path):
    score(study, path)
    return {
        one: values for maps in study.maps(path.stem) for one, values in zip(maps.question_ids, maps.values)
    }


def counting(adapter, stop_at=None):
    """Note each photo that is encoded, and be interrupted at one of them."""
    encoded, tower = [], adapter._through_tower

    def noting(photos, keeper):
        if len(encoded) == stop_at:
            raise KeyboardInterrupt
        encoded.append(photos)
        return tower(photos, keeper)

    adapter._through_tower = noting
    return encoded


def test_photos_that_have_moved_can_be_named(study, tmp_path):
    moved = shutil.copytree(study.photo("i1").parent, tmp_path / "moved")
    for photo in moved.iterdir():
        if photo.stem != "i1":
            photo.unlink()
    result = air(
        "attend", saved("blip", tmp_path / "m"), study.path, "--out", tmp_path / "a.npz", "--images", moved
    )
    assert result["questions"] == len(study.questions.query("image_id == 'i1' and question != ''"))


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_from_a_folder_to_scores(name, study, tmp_path):
    out = tmp_path / "maps.npz"
    result = air(
        "attend", saved(name, tmp_path / "model"), study.path, "--out", out, "--layers", "--limit", 2
    )
    assert result["left_out"] == {"beyond the limit": 11, "no question text": 1, "no photo": 1}
    air("score", study.path, out)
    study = open_study(study.path)
    info = study.sources["maps"].info
    assert (info.settings["method"], info.supervised) == (DEFAULT_METHOD, False)
    assert info.settings["model"] == "model"  # without its folder
    numbers = (1, 3) if name.startswith(("mllama", "qwen3.5")) else (0, 1, 2)
    assert (info.frame_kind, info.frame_labels) == ("layer", tuple(f"layer {one}" for one in numbers))
    # transformers gives a saved Qwen3.5 its own class of tokenizer, which splits the tiny one's words.
    adapter = load_pretrained(tmp_path / "model") if "qwen3.5" in name else adapt(*tiny.build(name))
    image = adapter.encode(read_photo(study.photo("i1")))
    (reading,) = adapter.read(image, ["What color is the cup?"], ["red"], ["generic"])
    whole, layers = METHODS[DEFAULT_METHOD].maps(reading)
    expected = score_maps(study, ["0cup1"] * (1 + len(layers)), np.array([whole, *layers]), grid="stored")[
        "air_e"
    ]
    row = "question == 1"
    actual = [
        *study.scores("maps").query(row)["air_e"],
        *study.frame_scores("maps").query(row).sort_values(["frame", "step"])["air_e"],
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert study.answers("maps").query(row)["performance"].item() == pytest.approx(
        reading.probability, rel=1e-3
    )


def test_the_methods_formulas_and_that_a_sink_goes():
    # Token 0 is a sink under any prompt. The question moves one head of layer 0 to token 1.
    generic = np.full((2, 2, 4), [0.7, 0.1, 0.1, 0.1])
    heads = generic.copy()
    heads[0, 0] = [0.5, 0.4, 0.05, 0.05]
    reading = Reading(Layout((View(token_grid(1, 4)),), 4), "", 0.0, heads, generic)
    maps = {name: METHODS[name].maps(reading)[0][0] for name in ("mean", "relative", "contrast")}
    np.testing.assert_allclose(maps["mean"], [0.65, 0.175, 0.0875, 0.0875])
    np.testing.assert_allclose(maps["relative"], [0.65 / 0.7, 1.75, 0.875, 0.875])
    np.testing.assert_allclose(maps["contrast"], [0, (0.4 * np.log(4) - 0.3) / 4, 0, 0])


@pytest.mark.parametrize("method", ["gradient", "heads"])
def test_an_interrupted_run_resumes_and_no_photo_is_encoded_twice(method, study, tmp_path, monkeypatch):
    monkeypatch.setattr("air_eval.vlm.attend.CHOOSING_QUESTIONS", 5)
    out, whole = tmp_path / "resumed.npz", tmp_path / "whole.npz"
    counting(adapter := adapt(*tiny.build("idefics3-tiles")), stop_at=4)
    with pytest.raises(KeyboardInterrupt):
        attend(adapter, study, out, method=method, batch_size=2)
    assert not out.exists()
    with pytest.raises(AirError, match=f"has method '{method}', not 'mean'"):
        attend(adapter, study, out, method="mean")
    with torch.no_grad():
        adapter.model.lm_head.weight += 1
    with pytest.raises(AirError, match="has weights"):
        attend(adapter, study, out, method=method, batch_size=2)
    encoded = counting(adapter := adapt(*tiny.build("idefics3-tiles")))
    attend(adapter, study, out, method=method, batch_size=2)
    assert len(encoded) == 2
    assert not list(tmp_path.glob("*.partial"))
    assert attend(adapter, study, whole, method=method, batch_size=1).questions == 13
    assert len(encoded) == 2 + 6
    resumed = stored_maps(study, out)
    for question_id, values in stored_maps(study, whole).items():
        np.testing.assert_allclose(resumed[question_id], values, atol=2e-3 * values.max())


def test_a_photo_that_changed_is_not_resumed(study, tmp_path):
    counting(adapter := adapt(*tiny.build("blip")), stop_at=5)
    with pytest.raises(KeyboardInterrupt):
        attend(adapter, study, tmp_path / "maps.npz", batch_size=2)
    Image.new("RGB", (100, 60)).save(study.photo("i0"))
    encoded = counting(adapter := adapt(*tiny.build("blip")))
    attend(adapter, study, tmp_path / "maps.npz", batch_size=2)
    assert len(encoded) == 2


def test_work_from_before_the_journal_had_revisions_is_not_resumed(study, tmp_path, monkeypatch):
    counting(adapter := adapt(*tiny.build("blip")), stop_at=5)
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.delitem(journal.MADE_BY, "revision")
        attend(adapter, study, tmp_path / "maps.npz", batch_size=2)
    encoded = counting(adapter := adapt(*tiny.build("blip")))
    with pytest.raises(AirError, match=r"another version.*replace"):
        attend(adapter, study, tmp_path / "maps.npz", batch_size=2)
    attend(adapter, study, tmp_path / "maps.npz", replace=True)
    assert len(encoded) == 6


@pytest.mark.parametrize("edit", ["template", "size"])
def test_a_processor_that_changed_is_not_resumed(edit, study, tmp_path):
    counting(adapter := adapt(*tiny.build("idefics3-tiles")), stop_at=1)
    with pytest.raises(KeyboardInterrupt):
        attend(adapter, study, tmp_path / "maps.npz", batch_size=2)
    if edit == "template":
        adapter.processor.chat_template += " dog"
    else:
        adapter.processor.image_processor.size = {"longest_edge": 96}
    with pytest.raises(AirError, match="has configuration"):
        attend(adapter, study, tmp_path / "maps.npz", batch_size=2)


def test_broken_and_turned_photos_are_counted(study, tmp_path, caplog):
    study.photo("i0").write_bytes(study.photo("i0").read_bytes()[:2000])
    read_photo(study.photo("i1")).rotate(90, expand=True).save(study.photo("i1"))
    result = attend(adapt(*tiny.build("blip")), study, tmp_path / "maps.npz")
    assert (result.questions, result.left_out["unreadable photo"]) == (11, 2)
    assert "1 of 5 photos, such as i1.png, have another shape" in caplog.text


def test_heads_are_chosen_on_the_other_photos_only(study, tmp_path):
    adapter, rng = adapt(*tiny.build("blip")), np.random.default_rng(0)
    with torch.no_grad():  # NumPy's, as torch's initial weights differ between its versions
        for _, weight in sorted(adapter.model.named_parameters()):
            weight.copy_(torch.from_numpy(rng.normal(weight.ndim == 1, 0.25, weight.shape)))
    attend(adapter, study, tmp_path / "heads.npz", method="heads", heads=1)
    actual = stored_maps(study, tmp_path / "heads.npz")
    assert study.sources["heads"].info.supervised
    grids, means, rows = {}, {}, study.questions[:12]
    for row in rows.itertuples():
        (reading,) = adapter.read(
            adapter.encode(read_photo(study.photo(row.image_id))), [row.question], [None]
        )
        grids[row.question_id] = reading.heads[..., 1:].reshape(-1, 6, 6)
        scores = score_maps(study, [row.question_id] * 12, grids[row.question_id])
        means[row.question_id] = scores["air_e"].to_numpy().reshape(12, 2).mean(axis=1)
    chosen = set()
    for row in rows.itertuples():
        others = rows.loc[rows["image_id"] != row.image_id, "question_id"]
        chosen.add(head := np.mean([means[other] for other in others], axis=0).argmax())
        expected = grids[row.question_id][head]
        np.testing.assert_allclose(actual[row.question_id], expected / expected.sum(), atol=1e-4)
    assert len(chosen) > 1  # or this could not tell leaving a photo out from choosing once


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "no method 'best'"),
        ({"heads": 2}, "`heads=` belongs to"),
        ({"method": "heads", "heads": 13}, "has 12 heads"),
        ({"method": "heads", "limit": 1}, "two photos"),
        ({"features": "store"}, "no checkpoint"),
        ({"precision": "mixed"}, "loaded already"),
        ({"batch_size": 0}, "at least 1"),
    ],
)
def test_options_that_do_not_fit(options, message, study, tmp_path):
    with pytest.raises(AirError, match=message):
        attend(adapt(*tiny.build("blip")), study, tmp_path / "maps.npz", **options)


def test_results_are_not_overwritten_unasked(study, tmp_path):
    adapter, out = adapt(*tiny.build("blip")), tmp_path / "maps.npz"
    out.write_text("mine")
    with pytest.raises(AirError, match="replace=True"):
        attend(adapter, study, out)
    assert out.read_text() == "mine"
    attend(adapter, study, out, limit=1, replace=True)
    assert list(stored_maps(study, out)) == ["0cup0"]


def test_a_models_own_code_is_never_run(tmp_path):
    folder, trace = saved("llava-crop", tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(trace)!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModel", "AutoProcessor"], "own.Own")
    (folder / "config.json").write_text(json.dumps(config))
    load_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own", "architectures": ["Own"]}))
    with pytest.raises(AirError, match=r"(?s)Own, which is not supported.*BlipForQuestionAnswering"):
        load_pretrained(folder)
    assert not trace.exists()


def test_models_that_cannot_be_loaded(tmp_path, monkeypatch):
    with pytest.raises(AirError, match=r"no config\.json"):
        load_pretrained(tmp_path)
    with pytest.raises(AirError, match="no such folder"):
        load_pretrained(tmp_path / "mistyped")
    weights = saved("blip", tmp_path) / "model.safetensors"
    save_file(
        {name: one for name, one in load_file(weights).items() if "crossattention" not in name}, weights
    )
    with pytest.raises(AirError, match="crossattention"):
        load_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(AirError, match=r"air-eval\[vlm\]"):
        load_pretrained(tmp_path)


@pytest.mark.parametrize("precision", ["mixed", "bfloat16"])
@pytest.mark.parametrize("name", ["blip", "idefics3-tiles", "llava-next", "qwen3-vl"])
def test_lower_precision_stays_close(name, precision, study, tmp_path):
    def read(adapter):
        image = adapter.encode(read_photo(study.photo("i0")))
        return adapter.read(image, ["Is there a cup?"], ["yes"], ["gradient", "rollout"])[0].heads.ravel()

    exact, rounded = (
        read(adapt(*tiny.build(name))),
        read(load_pretrained(saved(name, tmp_path), precision=precision)),
    )
    assert 0.95 < np.corrcoef(exact, rounded)[0, 1] < 1


def test_the_help_says_which_options_are_whose():
    page = CliRunner().invoke(app, ["attend", "--help"]).stdout
    shared, pretrained, checkpoints = (
        {name.replace("-", "_") for name in re.findall(r"(?m)^  --([a-z-]+)", section)}
        for section in page.split("\nOptions for ")
    )
    ours, theirs = (set(signature(one).parameters) for one in (attend_pretrained, attend_checkpoint))
    assert pretrained == ours - theirs - shared - {"model", "study"}
    assert checkpoints == {"features"} <= theirs - ours
    assert {"device", "batch_size", "limit"} <= shared & ours & theirs


def test_a_checkpoint_goes_to_its_own_code(study, tmp_path):
    rng, asked = np.random.default_rng(0), study.questions[:12]
    images = (ImageFeatures(f"i{image}", rng.random((2, 3, 8))) for image in range(6))
    store = write_features(tmp_path / "grid.safetensors", images).path
    questions = {
        row.question_id: {"imageId": row.image_id, "question": row.question, "answer": "red", "semantic": []}
        for row in asked.itertuples()
    }
    data = load_dataset(questions, store)
    run = train("mfb-s-soft", data, tmp_path / "run", preset="small", settings={"epochs": 0}, quiet=True)
    out = tmp_path / "maps.npz"
    with pytest.raises(AirError, match="`method=` is for pretrained models"):
        attend(run.checkpoint, study, out, method="mean")
    assert (
        air("attend", tmp_path / "run", study.path, "--out", out, "--features", store, "--limit", 5)[
            "questions"
        ]
        == 5
    )
    assert stored_maps(study, out)["0cup0"].shape == (2, 3)
    run.checkpoint.write_bytes(run.checkpoint.read_bytes()[:100])
    with pytest.raises(AirError, match="checkpoint of `air"):
        attend(tmp_path / "run", study, out, replace=True)
