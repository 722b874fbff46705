import json
import os
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import write_features
from air_eval.models.checkpoint import load_checkpoint
from air_eval.models.data.batching import Batcher, Order
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.human import human_dataset, region_means
from air_eval.models.data.loading import load_dataset
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.predict import predict
from air_eval.models.train import Session, train
from air_eval.runtime.devices import computing, pick_device
from air_eval.workflow.gaze import score_gaze
from tests.models.toy import iou


def small(model, data, out, settings=None, **options):
    settings = {"epochs": 1, "batch_size": 32} | (settings or {})
    options = {"device": "cpu", "quiet": True} | options
    return train(model, data, out, preset="small", settings=settings, **options)


def command(world, out, settings):
    files = {
        "questions": world.questions("train"),
        "scene-graphs": world.scene_graphs("train"),
        "val-questions": world.questions("val"),
        "features": world.features("object"),
        "out": out,
    }
    return [
        *("train", "updown-air-m", "--preset=small", "--device=cpu", "--json"),
        *(f"--{name}={path}" for name, path in files.items()),
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]


def test_a_killed_run_resumes_to_the_same_bytes(world, training, validation, tmp_path):
    settings = {"epochs": 3, "batch_size": 8, "log_every": 5, "dropout": 0.2, "question_dropout": 0.2}
    killed, threads = tmp_path / "killed", {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        [sys.executable, "-m", "air_cli", *command(world, killed, settings)], env=os.environ | threads
    ) as child:
        while child.poll() is None and len(lines(killed / "log.csv")) < 4:
            time.sleep(0.005)
        child.kill()
    assert 0 < pd.read_csv(killed / "log.csv")["epoch"].max() < 3
    for name in ("killed", "whole"):
        small("updown-air-m", training, tmp_path / name, settings, validation=validation, resume=True)
    for name in ("model.safetensors", "state.safetensors", "log.csv"):
        assert (killed / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize(("model", "optimizer"), [("updown-han", "adamax"), ("updown-paan", "adamw")])
def test_every_kind_of_state_is_resumed(
    world, training, study, tmp_path, monkeypatch, caplog, model, optimizer
):
    options = {"settings": {"epochs": 2, "optimizer": optimizer}, "resume": True}
    if model == "updown-han":
        score_gaze(study, world.scanpaths("val"), simulated=True)
        options["human"] = human_dataset(study, world.features("object"))
        options["settings"]["human_epochs"] = 2
    whole = small(model, training, tmp_path / "whole", **options)
    end_epoch = Session._end_epoch
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            Session, "_end_epoch", lambda s, row: sys.exit() if row["epoch"] > 1 else end_epoch(s, row)
        )
        small(model, training, tmp_path / "stopped", **options)
    load_checkpoint(tmp_path / "whole")
    assert "unfinished" not in caplog.text
    load_checkpoint(tmp_path / "stopped")
    assert "unfinished: it holds epoch 1 of 2" in caplog.text
    resumed = small(model, training, tmp_path / "stopped", **options)
    assert resumed.checkpoint.read_bytes() == whole.checkpoint.read_bytes()


def test_two_processes_under_torchrun_learn_what_one_does(world, training, validation, tmp_path):
    # 144 questions in batches of 13: the halves are unequal, and the last batch leaves one process none.
    settings = {"epochs": 1, "batch_size": 13, "rate": 1e-3}
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    air = Path(__file__).with_name("watching_gloo.py")
    printed = subprocess.check_output(
        [sys.executable, *launcher, air, *command(world, tmp_path / "two", settings)]
    )
    one = small("updown-air-m", training, tmp_path / "one", settings, validation=validation)
    two = json.loads(printed[printed.index(b"{") :])  # some versions of Gloo print a banner first
    pd.testing.assert_frame_equal(pd.DataFrame(two["history"]), one.history, rtol=1e-4)
    assert_close(load_file(two["checkpoint"]), load_file(one.checkpoint), atol=1e-4, rtol=0)


def test_the_seed_alone_decides_the_weights(training, tmp_path):
    runs = [
        small("mfb-o-soft", training, tmp_path / str(number), {"dropout": 0.1}, **options)
        for number, options in enumerate([{}, {"workers": 1}, {"seed": 1}])
    ]
    first, with_a_worker, other = (load_file(run.checkpoint)["classify.1.weight"] for run in runs)
    assert first.equal(with_a_worker) and not first.equal(other)


def test_the_log_has_each_term_and_the_checkpoint_is_the_best_epoch(training, validation, tmp_path):
    run = small("updown-air-m", training, tmp_path, {"epochs": 5}, validation=validation)
    log = pd.read_csv(tmp_path / "log.csv")
    assert log["epoch"].tolist() == [1, 2, 3, 4, 5]
    assert all(
        log[f"{term}_loss"].iloc[-1] < log[f"{term}_loss"][0] for term in ("answer", "attention", "operation")
    )
    assert log["attention_weight"].is_monotonic_decreasing and set(log["operation_weight"]) == {0.5}
    assert load_checkpoint(tmp_path).card.epochs_trained == log["accuracy"].argmax() + 1
    assert load_checkpoint(tmp_path).card.finished
    assert predict(tmp_path, validation).accuracy == run.accuracy == pytest.approx(log["accuracy"].max())


def test_memory_does_not_grow_with_the_store(tmp_path):
    features, boxes = np.ones((36, 512), np.float32), np.tile(np.float32([0, 0, 1, 1]), (36, 1))
    peaks = []
    for number, count in enumerate((32, 64, 1600)):  # the first run pays for imports
        ids = list(map(str, range(count)))
        store = write_features(tmp_path / f"store{number}", (ImageFeatures(i, features, boxes) for i in ids))
        columns = {"questions": ["what"] * count, "answers": ["yes"] * count, "types": [None] * count}
        data, before = Dataset(question_ids=ids, image_ids=ids, images=store, **columns), mapped_kilobytes()
        tracemalloc.start()
        small("updown-o-soft", data, tmp_path / f"run{number}", {"scorer": "bilinear"})
        peaks.append(tracemalloc.get_traced_memory()[1] + 1024 * (mapped_kilobytes() - before))
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < store.path.stat().st_size / 10


def mapped_kilobytes():
    """The pages of files that the process holds, where Linux tells."""
    fields = dict(line.split(":", 1) for line in lines(Path("/proc/self/status")))
    return sum(int(fields.get(name, "0").split()[0]) for name in ("RssFile", "RssShmem"))


def test_targets_are_each_proposals_summed_iou_with_the_steps_regions(world, study):
    data = load_dataset(
        world.questions("val"), world.features("object"), scene_graphs=world.scene_graphs("val")
    )
    batcher = Batcher(data, Vocabulary.of_words(data.questions), Vocabulary(["yes"]), programs=True)
    batch = batcher[Order(np.arange(len(data)), seed=(0,))]
    for row, (question_id, image_id) in enumerate(zip(data.question_ids, data.image_ids)):
        proposals, steps = np.load(world.boxes / f"{image_id}.npy"), study.regions(question_id)
        assert batch.steps[row] == len(steps)
        names = study.steps.loc[study.steps["question_id"] == question_id, "operation"].tolist()
        assert [OPERATIONS[code - 1] for code in batch.operations[row, : len(steps)]] == names
        for step, regions in enumerate(steps):
            sums = np.array([sum(iou(p, region) for region in regions) for p in proposals])
            assert np.allclose(batch.targets[row, step], sums / (sums.sum() or 1), atol=1e-3)


def test_long_programs_and_long_questions_train(world, tmp_path):
    questions = json.loads(world.questions("train").read_text())
    long = next(q for q in questions.values() if q["semantic"][0]["argument"].endswith(")"))
    filters = [{"operation": "filter size", "argument": "small", "dependencies": [n]} for n in range(8)]
    long |= {"semantic": [long["semantic"][0], *filters], "question": "very " * 60 + "unusual"}
    data = load_dataset(questions, world.features("object"), scene_graphs=world.scene_graphs("train"))
    card = load_checkpoint(small("updown-air-m", data, tmp_path).checkpoint).card
    assert (len(data), card.shape.steps, "unusual" in card.words) == (len(questions), 9, True)


@pytest.mark.parametrize("together", [1, 4])
def test_an_epoch_has_every_question_once(training, together):
    batcher = Batcher(training, Vocabulary.of_words([]), Vocabulary([]))
    first, second = (np.concatenate(batcher.shuffled(10, together, (0, epoch))) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(len(training))) and (first != second).any()
    assert all(len({training.image_ids[row] for row in run}) == 1 for run in first.reshape(-1, together))


def test_glove_vectors_start_the_words(training, tmp_path):
    (tmp_path / "glove.txt").write_text("zebra 9 9 9\n\nred\t1\t2\t3\nthe -1 0.5 0\nthe end 7 7 7\n")
    run = small("mutan-o-soft", training, tmp_path / "run", {"epochs": 0}, glove=tmp_path / "glove.txt")
    loaded = load_checkpoint(run.checkpoint)
    vectors = dict(zip(loaded.card.words, loaded.model.encoder.words.weight.tolist()))
    assert (vectors["red"], vectors["the"], "zebra" in vectors) == ([1, 2, 3], [-1, 0.5, 0], False)
    (tmp_path / "glove.txt").write_text("red 1 2 3\nthe -1 0.")
    with pytest.raises(AirError, match="line 2"):
        small("mutan-o-soft", training, tmp_path / "cut", glove=tmp_path / "glove.txt")


def test_a_regions_share_of_a_human_map_is_its_mean():
    picture, boxes = np.random.default_rng(0).random((4, 5)), [(0, 0, 50, 40), (3, 12, 27, 19)]
    fine = picture.repeat(10, 0).repeat(10, 1)
    means = [fine[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in boxes]
    assert np.allclose(region_means(picture, np.array(boxes) / [50, 40, 50, 40]), means)


def test_another_run_is_never_overwritten(training, tmp_path):
    saved = small("question-only", training, tmp_path).checkpoint.read_bytes()
    other = replace(training, answers=training.answers[::-1])
    for data, options, message in [
        (training, {}, "resume=True"),
        (training, {"resume": True, "seed": 1}, "seed = 0"),
        (other, {"resume": True}, "training data"),
    ]:
        with pytest.raises(AirError, match=message):
            small("question-only", data, tmp_path, **options)
    assert (tmp_path / "model.safetensors").read_bytes() == saved
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(AirError, match="is gone"):
        small("question-only", training, tmp_path, resume=True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mfb-o-sfot", {}, "Did you mean mfb-o-soft"),
        ("mfb-s-soft", {}, "takes grid features"),
        ("updown-air-m", {}, "scene_graphs="),
        ("updown-han", {}, "human="),
        ("ban", {"settings": {"widht": 3}}, "Did you mean width"),
        ("ban", {"settings": {"dropout": "1.5"}}, "dropout"),
        ("mfb-o-trans", {"settings": {"glimpses": 5}}, "no setting of mfb-o-trans"),
        ("ban", {"device": "cuda:99"}, "no device"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(validation, tmp_path, model, options, message):
    with pytest.raises(AirError, match=message):
        small(model, validation, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(pick_device().type == "cpu", reason="needs a GPU")
def test_a_gpu_trains_a_checkpoint_that_the_cpu_reads(training, validation, tmp_path):
    cpu, gpu = (small("updown-air-m", training, tmp_path / on, device=on) for on in ("cpu", "auto"))
    assert gpu.history["loss"][0] == pytest.approx(cpu.history["loss"][0], rel=0.05)
    on_cpu, on_gpu = (predict(gpu.checkpoint, validation, device=on).answers for on in ("cpu", "auto"))
    assert np.allclose(on_cpu["confidence"], on_gpu["confidence"], atol=1e-5)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("MPS backend out of memory (...)")]
)
def test_running_out_of_memory_is_one_line_with_advice(error, training, validation, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    run = small("updown-o-soft", training, tmp_path / "run")
    monkeypatch.setattr(torch.nn.Linear, "forward", fail)
    with pytest.raises(AirError, match=r"ran out of memory.*batch_size"):
        small("updown-o-soft", training, tmp_path / "other")
    with pytest.raises(AirError, match=r"ran out of memory.*batch size"):
        predict(run.checkpoint, validation)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpus_own_lack_of_memory_is_recognised():
    with pytest.raises(AirError, match="ran out of memory"), computing(""):
        torch.empty(1 << 42, device="cuda")
