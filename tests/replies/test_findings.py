"""`air replies`, against plain loops."""

import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError
from tests.replies.written import VOCABULARY, one_box, passage, write


@pytest.fixture(scope="module")
def found(study):
    return air_eval.replies(study)


def mentioned(written, i):
    said = {name for name, _ in written.things[i]}
    return [step["category"] in said for step in written.questions[int(i[1:])]["steps"] if "category" in step]


def test_the_share_of_mentioned_steps_is_of_those_with_a_name(found, written):
    flags = [flag for i in written.replies for flag in mentioned(written, i)]
    table = found.mentioned.set_index("operation")
    assert table["n"].to_dict() == {"find": len(flags), "join": 0, "all": len(flags)}
    assert table.loc["all", "low"] < table.loc["all", "share"] == pytest.approx(np.mean(flags))


@pytest.mark.parametrize("measure", ["evidence", "shuffled", "above_shuffled", "on_image"])
def test_each_reply_counts_once_at_each_position(study, written, found, measure):
    words = study.words("Writer").eval("above_shuffled = evidence - shuffled")
    means = defaultdict(dict)
    for code, own in words.groupby("question"):
        values = own[measure].to_numpy(float)
        parts = {"1–5": values[:5], "6–10": values[5:10], "11–20": values[10:20], "21–40": values[20:]}
        if len(values) >= 5 and not written.replies[f"q{code}"].is_cut_off:
            middles = (np.arange(len(values)) + 0.5) * 5 / len(values)
            for fifth, name in enumerate(["1st", "2nd", "3rd", "4th", "5th"]):
                parts[f"{name} fifth"] = values[(fifth <= middles) & (middles < fifth + 1)]
        for position, part in parts.items():
            if np.isfinite(part).any():
                means[position][code] = np.nanmean(part)
    rows = found.positions[found.positions["measure"] == measure]
    assert set(rows["position"]) == set(means)
    for row in rows.itertuples():
        own, first = means[row.position], means["1–5" if row.scale == "word" else "1st fifth"]
        assert (row.n, row.images) == (len(own), len({code // 2 for code in own}))
        assert row.mean == pytest.approx(np.mean(list(own.values())), abs=1e-6)
        change = (
            np.nan if own is first else np.mean([own[code] - first[code] for code in own if code in first])
        )
        assert row.change == pytest.approx(change, abs=1e-6, nan_ok=True)


def test_right_and_wrong_are_of_the_replies_that_ended(study, written, found):
    evidence = study.words("Writer").eval("above = evidence - shuffled").groupby("question")["above"].mean()
    measures = {
        "mentioned": lambda i: np.mean(mentioned(written, i)),
        "above_shuffled": lambda i: evidence.get(int(i[1:]), np.nan),
        "words": lambda i: len(written.replies[i].spans),
    }
    for measure, value in measures.items():
        right, wrong = (
            pd.Series(
                [value(i) for i, r in written.replies.items() if written.answers[i] == a and not r.is_cut_off]
            )
            for a in ("yes", "no")
        )
        row = found.outcomes.set_index("measure").loc[measure]
        assert (row["n_right"], row["n_wrong"]) == (right.count(), wrong.count())
        assert row["low"] < row["difference"] == pytest.approx(right.mean() - wrong.mean(), abs=1e-6)


def test_chair_counts_every_mention_and_auroc_the_first(study, written, found):
    absent, firsts = [], defaultdict(list)
    for i, things in written.things.items():
        there = {step.get("category") for step in written.questions[int(i[1:])]["steps"]}
        absent.append([name not in there for name, _ in things])
        for name, rows in dict(reversed(things)).items():
            firsts["word", name in there].append(-rows[0])
            if (shares := written.replies[i].on_image) is not None:
                firsts["on_image", name in there].append(shares[rows].mean())
    there, made_up = len(firsts["word", True]), len(firsts["word", False])
    expected = [
        np.mean([any(own) for own in absent]),
        np.concatenate(absent).mean(),
        made_up / (there + made_up),
    ]
    assert found.hallucination["share"].tolist() == pytest.approx(expected)
    table = found.detection.set_index(["pairs", "predictor"]).loc["all"]
    for predictor in ("word", "on_image"):
        first, second = firsts[predictor, True], firsts[predictor, False]
        area = stats.mannwhitneyu(first, second).statistic / len(first) / len(second)
        assert table.loc[predictor, "auroc"] == pytest.approx(area)


def test_all_that_is_left_out_is_counted(study, found, written):
    replies = written.replies.values()
    cut_off = sum(reply.is_cut_off for reply in replies)
    repeats = sum(len(things) - len(dict(things)) for things in written.things.values())
    nameless = sum(
        "category" not in step for question in written.questions[:-1] for step in question["steps"]
    )
    empty = sum(not grid.any() for reply in replies for grid in reply.maps)
    unfocused = sum(
        not all(grid.any() for grid in written.replies[i].maps[rows])
        for i, things in written.things.items()
        for rows in dict(reversed(things)).values()
    )
    unpaired = len(study.words("Writer").query("evidence.notna() and shuffled.isna()"))
    short = sum(0 < len(reply.spans) < 5 and not reply.is_cut_off for reply in replies)
    assert found.left_out.groupby("table")["count"].agg(list).to_dict() == {
        "all": [1],
        "mentioned": [nameless],
        "positions": [1, empty, unpaired, len(written.replies["q7"].spans), cut_off, short],
        "outcomes": [cut_off],
        "detection": [repeats, len(dict(written.things["q7"])), unfocused],
    }


def test_long_replies_that_look_elsewhere_throughout_make_no_trend(tmp_path):
    """The late words' mean is low only because of who gets that far, and the change shows it."""
    study = air_eval.decompose(None, steps=one_box(12))
    replies = {
        f"q{n}": passage("so " * length, [[grid]] * length)
        for n, (length, grid) in enumerate([(6, [1, 0]), (30, [0, 1])] * 6)
    }
    air_eval.score(study, write(tmp_path / "m.npz", replies))
    found = air_eval.replies(study)
    rows = found.positions.query("measure == 'evidence'").set_index("position")
    assert rows.loc["21–40", "mean"] < rows.loc["1–5", "mean"] - 0.5
    assert rows["change"].dropna().tolist() == pytest.approx([0] * 7, abs=1e-9)
    assert found.outcomes.empty and found.hallucination.empty and found.detection.empty


def test_noise_is_no_better_where_right_answers_have_more_regions(tmp_path):
    rng, questions = np.random.default_rng(0), one_box(60, answer="yes")
    for question in questions[:30]:
        question["steps"] = [{"operation": "find", "regions": [{"box": [x, 0, x + 2, 2]}]} for x in range(6)]
    study = air_eval.decompose(None, steps=questions)
    replies = {f"q{n}": passage("so " * 9, rng.random((9, 4, 4))) for n in range(60)}
    answers = {f"q{n}": "yes" if n < 30 else "no" for n in range(60)}
    air_eval.score(study, write(tmp_path / "m.npz", replies, answers))
    table = air_eval.replies(study).outcomes.set_index("measure")
    plain = study.words("m").groupby("question")["evidence"].mean()
    assert plain.iloc[:30].mean() > plain.iloc[30:].mean() + 0.5
    assert -0.2 < table.loc["above_shuffled", "low"] < 0 < table.loc["above_shuffled", "high"] < 0.2


def test_nearby_pairs_unmask_a_predictor_that_only_follows_position(tmp_path):
    rng, replies = np.random.default_rng(0), {}
    study = air_eval.decompose(None, steps=one_box(300, conventions={"vocabulary": VOCABULARY}))
    for n in range(300):
        words = np.full(40, "so", object)
        words[[2 * rng.integers(14), 13 + 2 * rng.integers(14)]] = "dog,", "cat,"
        shares = 0.7 - np.arange(40) / 100 + 0.3 * rng.random(40)
        maps = rng.random((40, 2, 2)) * np.where(words == "dog,", 2, 1)[:, None, None]
        replies[f"q{n}"] = passage(" ".join(words), maps, shares)
    air_eval.score(study, write(tmp_path / "m.npz", replies))
    table = air_eval.replies(study).detection.set_index(["predictor", "pairs"])
    assert table.loc[("on_image", "all"), "low"] > 0.7
    assert table.loc[("on_image", "nearby"), "auroc"] < 0.6
    assert table.loc[("strength", "nearby"), "low"] > 0.8


def test_objects_of_another_vocabulary_are_not_reported(tmp_path):
    study = air_eval.decompose(tmp_path / "s", steps=one_box(2, conventions={"vocabulary": ["dog"]}))
    path = write(tmp_path / "m.npz", {"q0": passage("dog, cat", np.ones((2, 2, 2)))})
    air_eval.score(study, path)
    study = air_eval.decompose(tmp_path / "s", steps=one_box(2, conventions={"vocabulary": VOCABULARY}))
    found = air_eval.replies(study)
    assert found.hallucination.empty and "score them again" in found.left_out["what"].iloc[-1]
    air_eval.score(study, path)
    assert air_eval.replies(study).hallucination["share"].tolist() == [1, 0.5, 0.5]


def test_a_source_without_replies_is_refused_by_name():
    study = air_eval.decompose(None, steps=one_box(2))
    air_eval.score(study, {"q0": np.eye(2)}, name="Mute")
    assert study.words("Mute") is None and study.replies("Mute") is None
    for sources, message in (
        (None, "The study has no replies"),
        (["Mute"], "Mute has no"),
        (["x"], "no source"),
    ):
        with pytest.raises(AirError, match=message):
            air_eval.replies(study, sources=sources)


def test_the_command_gives_the_verbs_numbers(study, found):
    printed = json.loads(CliRunner().invoke(app, ["replies", str(study.path), "--json"]).stdout)
    assert [row["auroc"] for row in printed["detection"]] == found.detection["auroc"].tolist()
    text = CliRunner().invoke(app, ["replies", str(study.path)]).stdout
    for row in found.outcomes.itertuples():
        assert f"{row.difference:z.3f} [{row.low:z.3f}, {row.high:z.3f}]" in text
