"""What results show in a notebook, and what they plot."""

import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import air_eval
from air_eval import AirError, SourceInfo
from tests.core.samples import random_world

NAME, WARNING = r"_<img src=x>$\no$", r"Beware <script>alert(1)</script> $\no$."


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    questions, scenes = random_world(rng, images=12, questions=60)
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes, synthetic=True)
    air_eval.score(study, {i: rng.random((3, 3)) for i in list(questions)[:40]}, name="coarse")
    scored = air_eval.score(
        study,
        {i: rng.random((6, 6)) for i in questions},
        name=NAME,
        answers={i: rng.random() for i in questions},
        info=SourceInfo(supervised=True, warnings=(WARNING,)),
    )
    return {
        "study": study,
        "scored": scored,
        "map": study.map(NAME, "00"),
        "comparison": air_eval.compare(study, NAME, "coarse"),
        "strata": air_eval.compare(study, NAME, "center", by="depth"),
        "correlations": air_eval.correlate(study),
        "report": air_eval.report(study, questions=1),
    }


KINDS = ["study", "scored", "map", "comparison", "strata", "correlations", "report"]


def axes():
    return Figure(figsize=(12, 5)).subplots()


def intervals(ax, position=0):
    return np.array([segment[:, 1] for segment in ax.collections[position].get_segments() if len(segment)])


@pytest.mark.parametrize("kind", KINDS)
def test_marks_warnings_and_signature_are_shown_as_text(results, kind):
    page = results[kind]._repr_html_()
    assert "<script" not in page
    assert "<img src=x" not in page
    for text in (NAME, WARNING, "supervised", "Synthetic data", results["study"].signature):
        assert text in html.unescape(page)


@pytest.mark.parametrize("kind", KINDS)
def test_so_they_are_in_plots(results, kind):
    ax = axes()
    assert results[kind].plot(ax=ax) is ax
    ax.figure.draw_without_rendering()
    texts = " ".join(text.get_text() for text in ax.findobj(lambda artist: hasattr(artist, "get_text")))
    for text in (NAME, WARNING, "supervised", "Synthetic data", results["study"].signature):
        assert "".join(text.split()) in "".join(texts.split())


def test_the_numbers_shown_are_the_results(results):
    mean = results["scored"].scores["air_e"].mean()
    for kind in ("study", "scored"):
        assert f">{mean:.3f}<" in results[kind]._repr_html_()
    for kind, value, prefix in [
        ("comparison", "difference", ""),
        ("comparison", "difference", "matched_"),
        ("correlations", "r", ""),
        ("correlations", "r", "adjusted_"),
    ]:
        value, low, high = results[kind].iloc[-1][[prefix + name for name in (value, "low", "high")]]
        assert f"{value:.3f} [{low:.3f}, {high:.3f}]" in re.sub(
            "<small.*?>", " ", results[kind]._repr_html_()
        )


def test_the_intervals_plotted_are_the_results(results):
    for kind, position, prefix in [
        ("comparison", 0, ""),
        ("comparison", 1, "matched_"),
        ("correlations", 0, ""),
    ]:
        expected = results[kind][[f"{prefix}low", f"{prefix}high"]].dropna()
        np.testing.assert_allclose(intervals(results[kind].plot(axes()), position), expected)


def test_a_report_shows_its_findings_and_plots_its_table(results):
    report = results["report"]
    assert all(finding in html.unescape(report._repr_html_()) for finding in report.findings)
    row = report.tables["table-1"].iloc[0]
    assert intervals(report.plot(axes(), group="models"))[-1].tolist() == [row["all_low"], row["all_high"]]
    with pytest.raises(AirError, match="It has models"):
        report.plot(group="mine")


def test_the_center_is_plotted_on_the_sources_questions(results):
    ax = results["study"].plot(axes(), sources=["coarse"])
    total = air_eval.compare(results["study"], "coarse", "center").iloc[-1]
    points, _, center = ax.lines[:3]
    assert [points.get_ydata()[-1], center.get_ydata()[-1]] == pytest.approx(
        [total["first"], total["second"]]
    )
    assert "coarse, n = " in results["study"].plot(axes()).get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize("kind", ["comparison", "strata", "correlations"])
def test_a_result_is_a_data_frame_and_a_changed_one_claims_nothing(results, kind):
    frame = results[kind]
    again = pickle.loads(pickle.dumps(frame))
    pd.testing.assert_frame_equal(again, frame)
    assert (repr(again.attrs), again._repr_html_()) == (repr(frame.attrs), frame._repr_html_())
    for made in (frame[:2], frame[["p"]], frame.assign(p=0), frame.sort_values("p"), pd.concat([frame] * 2)):
        assert type(made) is pd.DataFrame
    np.testing.assert_array_equal(frame.plot(y="n", ax=axes()).lines[0].get_ydata(), frame["n"])
    assert len(frame.plot.bar(y="n", ax=axes()).patches) == len(frame)
    for change in (
        lambda own: own.loc.__setitem__((0, "p"), 0.5),
        lambda own: own.pop("low"),
        lambda own: setattr(own, "columns", own.columns[::-1]),
        lambda own: own.attrs.clear(),
    ):
        change(changed := pickle.loads(pickle.dumps(frame)))
        assert changed._repr_html_() == pd.DataFrame(changed)._repr_html_()
        assert not changed.plot(ax=axes()).collections


@pytest.mark.parametrize("kind", ["comparison", "correlations"])
def test_a_size_or_a_title_does_not_turn_the_plot_into_that_of_pandas(results, kind):
    ax = results[kind].plot(figsize=(9, 6), title="Mine")
    pyplot.close(ax.figure)
    assert (ax.figure.get_size_inches().tolist(), ax.get_title("left")) == ([9, 6], "Mine")
    np.testing.assert_allclose(intervals(ax), results[kind][["low", "high"]].dropna())
    assert "supervised" in ax.get_xlabel() + ax.get_legend().get_texts()[0].get_text()


def test_sources_are_named_in_any_sequence_but_not_in_place_of_the_axes(results):
    legend = results["study"].plot(axes(), sources=pd.Series(["coarse", "center"])).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["coarse", "center (baseline)"]
    with pytest.raises(AirError, match="by its name"):
        results["study"].plot("coarse")


def test_scores_print_their_means(results):
    _, line = repr(results["scored"]).splitlines()
    assert line.endswith(f"{results['scored'].scores['air_e'].mean():.3f}")


def test_replaced_scores_say_so(study):
    first = air_eval.score(study, {"77": np.eye(3)}, name="m")
    air_eval.score(study.folder, {"77": np.eye(4)}, name="m", replace=True)
    assert "4×4" in study._repr_html_()
    assert "no longer holds" in first._repr_html_()
    with pytest.raises(AirError, match="replaced"):
        first.plot(axes())


def test_a_study_counts_the_questions_behind_each_mean(study):
    air_eval.score(study, {"77": np.eye(3), "123": np.zeros((3, 3))}, name="m")
    assert re.search(r">m</th>\s*<td>1<", study._repr_html_())


def test_an_empty_study_and_no_correlations(study):
    assert "0 sources" in study._repr_html_()
    air_eval.score(study, {"77": np.eye(3)}, name="m")
    assert "<table" in air_eval.correlate(study)._repr_html_()


def test_the_size_is_bounded(tmp_path):
    box = {"image": "i", "width": 9, "height": 9}
    steps = [{"operation": f"op{n}", "regions": [{"box": [0, 0, 4, 4]}]} for n in range(50)]
    study = air_eval.decompose(None, steps=[box | {"question_id": "q", "steps": steps}])
    for number in range(40):
        np.savez(tmp_path / f"m{number}.npz", q=np.eye(3) - 0.1)
    scored = air_eval.score(study, sorted(tmp_path.glob("*.npz")))
    for page in (study._repr_html_(), scored._repr_html_()):
        assert len(page) < 40_000
        assert "Not shown: 10 rows." in page
        assert "Not shown: 20 warnings." in page
    assert ">all<" in page
