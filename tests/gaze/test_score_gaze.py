import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom
from typer.testing import CliRunner

from air_cli.main import app
from air_eval import open_study
from air_eval.errors import AirError
from air_eval.workflow.gaze import score_gaze


def trial(question_id, subject, said, *fixations):
    """Fixations are x and y in cells of 256×256, and a start in ms."""
    x, y, start = map(list, zip(*fixations))
    gaze = {"X": x, "Y": y, "T_start": start, "T_end": [t + 400 for t in start], "width": 256, "height": 256}
    return {"question_id": question_id, "subject": subject, "subject_answer": said, **gaze}


TRIALS = [
    trial("0123", "A", "red", (60, 60, 0), (40, 90, 900), (200, 30, 2100)),
    trial("123", "A", "blue", (10, 10, 0), (300, 10, 500)),
    trial("0123", "B", "blue", (200, 200, 100), (120, 130, 1500)),
    trial("0123", "C", "red", (70, 50, 1000)),
]


def dense_air_e(*fixations):
    """The cup's score on the 400×200 scene."""
    counts = np.zeros((256, 256))
    for x, y in fixations:
        counts[y, x] += 1
    blurred = gaussian_filter(counts, 9)
    grey = np.floor(blurred / blurred.max() * 255)
    picture = zoom(grey, (200 / 256, 400 / 256), order=1, mode="nearest", grid_mode=True)
    return pytest.approx((picture[:100, :200].mean() - picture.mean()) / picture.std(), abs=1e-4)


def test_three_sources_with_bins_accuracy_and_fixations(study):
    score_gaze(study, TRIALS, simulated=True)
    assert list(study.sources) == ["H-Tot", "H-Cor", "H-Inc"]
    assert [source.all_were_right for source in study.sources.values()] == [None, True, False]
    right, wrong = [(60, 60), (40, 90), (200, 30), (70, 50)], [(200, 200), (120, 130)]
    for name, fixations in [("H-Tot", right + wrong), ("H-Cor", right), ("H-Inc", wrong)]:
        assert study.scores(name).query("question_id == '0123'")["air_e"].iloc[0] == dense_air_e(*fixations)
    by_bin = study.frame_scores("H-Cor").groupby("frame")["air_e"].first().tolist()
    assert by_bin == [dense_air_e(*right[:2]), dense_air_e(right[3]), dense_air_e(right[2])]
    assert np.isnan(study.frame_scores("H-Inc").groupby("frame")["air_e"].first()[2])

    answers = study.answers("H-Tot").set_index("question_id")["performance"].to_dict()
    assert answers == pytest.approx({"0123": 2 / 3, "123": 1})
    total, correct = study.sources["H-Tot"], study.sources["H-Cor"]
    assert total.info.frame_labels == ("0–1 s", "1–2 s", "2–3 s")
    assert (total.info.kind, total.info.simulated, total.performance) == ("human", True, "share")
    assert total.left_out["fixations off the image"] == 1
    assert correct.left_out["questions without both kinds of answer"] == 1
    assert study.extra("H-Inc", "fixations").select(["subject", "x", "start"]).to_pydict() == {
        "subject": ["B", "B"],
        "x": [200 / 256, 120 / 256],
        "start": [0.1, 1.5],
    }


def test_many_shards_give_what_one_gives(study, monkeypatch):
    score_gaze(study, TRIALS, name="one", size=32)
    monkeypatch.setattr("air_eval.workflow.gaze.SHARD_CELLS", 4096)
    score_gaze(study, TRIALS, name="many", size=32)
    np.testing.assert_allclose(study.scores("one-Tot")["air_e"], study.scores("many-Tot")["air_e"], atol=1e-6)
    np.testing.assert_allclose(
        *(study.frame_scores(f"{n}-Tot")["air_e"].sort_values() for n in ("one", "many")), atol=1e-6
    )


def test_without_answers_or_times_there_is_one_source_and_a_warning(study, caplog):
    score_gaze(study, [{"question_id": "7", "subject": 1, "X": [30], "Y": [40]}])
    assert list(study.sources) == ["H-Tot"] and study.frame_scores("H-Tot").empty
    assert "no answers were found" in caplog.text and "no time bins" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": (0, 2, 1)}, "rising"),
        ({"bins": (0, 1000, 2000)}, "in seconds"),
        ({"sigma": 0}, "sigma=0"),
        ({"size": 100_000}, "size=100000"),
    ],
)
def test_impossible_settings_are_refused(study, options, message):
    with pytest.raises(AirError, match=message):
        score_gaze(study, TRIALS, **options)


def test_commands(make_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_study(path=tmp_path / "study")
    (tmp_path / "paths.json").write_text(json.dumps(TRIALS))
    rows = [
        f"{t['subject']};{t['question_id']};{x + 100};{y};{start / 1000}".replace(".", ",")
        for t in TRIALS
        for x, y, start in zip(t["X"], t["Y"], t["T_start"])
    ]
    (tmp_path / "lab.csv").write_text("\n".join(["Subject;Item;X;Y;Start", *rows]))

    def air(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "H-Inc" in air("score study paths.json")
    air(
        "gaze study lab.csv --name lab --placement box:100,0,256,256 --column question=item "
        "--time-unit s --bins 0,1.5,3"
    )
    assert open_study("study").sources["lab-Tot"].info.frame_labels == ("0–1.5 s", "1.5–3 s")
    metrics = json.loads(air("similarity study lab-Tot --json"))["metrics"]
    assert [row["mean"] for row in metrics[:3]] == pytest.approx([1, 1, 0], abs=1e-9)
