import numpy as np
import pytest
import scipy.stats as stats
from scipy.ndimage import gaussian_filter, zoom

from air_eval import score
from air_eval.analysis.similarity import fixation_similarity, map_similarity
from air_eval.errors import AirError
from air_eval.workflow.gaze import score_gaze
from air_eval.workflow.similarity import similarity
from tests.core import dense

Y, X = np.mgrid[:24, :32]
HUMAN = np.floor(255 * np.exp(-((X - 20) ** 2 + (Y - 9) ** 2) / 18))
FIXATIONS = np.array([9, 9, 11, 3, 20]), np.array([20, 20, 22, 17, 5])
# From pysaliency 0.2.22: CC, SIM, MIT_KLDiv, NSS and AUC(nonfixations="uniform").
# It shifts a signed map to get a SIM and a KL; here they are undefined.
PYSALIENCY = {
    "smooth": (
        np.exp(-((X - 16) ** 2 + (Y - 12) ** 2) / 90),
        {"CC": 0.511592292, "SIM": 0.3980900813, "KL": 1.0342111926, "NSS": 0.7833272589, "AUC": 0.71875},
    ),
    "ties": (
        ((X >= 18) & (Y < 12)) + 2.0 * ((X > 20) & (X < 26)),
        {"CC": 0.4016360345, "SIM": 0.4000041106, "KL": 8.9567967935, "NSS": 0.5013947028, "AUC": 0.6421875},
    ),
    "signed": (
        np.sin(X / 5) * np.cos(Y / 7),
        {"CC": -0.1302857233, "NSS": -0.568706092, "AUC": 0.3196614583},
    ),
    "sharp": (
        np.exp(-((X - 12) ** 2 + (Y - 12) ** 2) / 3),
        {
            "CC": -0.0432188877,
            "SIM": 0.0298249375,
            "KL": 21.8149336027,
            "NSS": -0.1586228356,
            "AUC": 0.6174479167,
        },
    ),
    "flat": (np.full(X.shape, 0.5), {"CC": 0, "SIM": 0.2556049866, "KL": 1.6592595769, "NSS": 0, "AUC": 0.5}),
}
METRICS = ["CC", "SIM", "KL", "NSS", "AUC"]


@pytest.mark.parametrize("case", PYSALIENCY)
def test_values_of_pysaliency(case):
    model, expected = PYSALIENCY[case]
    assert map_similarity(model, HUMAN) | fixation_similarity(model, *FIXATIONS) == pytest.approx(
        expected, abs=1e-9
    )


def plainly(model, rows, columns):
    counts = np.zeros((256, 256))
    np.add.at(counts, (rows, columns), 1)
    human = gaussian_filter(counts, 9)
    p, q, fixated = np.floor(human / human.max() * 255).ravel(), model.ravel(), model[rows, columns]
    return [
        stats.pearsonr(p, q)[0],
        1 - np.abs(p / p.sum() - q / q.sum()).sum() / 2,
        stats.entropy(p, q),
        stats.zscore(model, axis=None)[rows, columns].mean(),
        stats.mannwhitneyu(fixated.round(10), q.round(10), method="asymptotic")[0] / (len(fixated) * len(q)),
    ]


@pytest.fixture
def watched(make_study):
    """A study of eight images with gaze, and each question's fixated rows and columns."""
    rng = np.random.default_rng(0)
    cells = {f"0{n}": rng.integers(0, 256, (2, 12)) for n in range(8)}
    study = make_study({key: (f"image{key}", "red") for key in cells})
    trial = {"subject": "A", "width": 256, "height": 256}
    score_gaze(study, [trial | {"question_id": key, "X": x, "Y": y} for key, (y, x) in cells.items()])
    return study, cells


def test_a_study_gives_what_scipy_gives_on_stretched_grids(watched, monkeypatch):
    monkeypatch.setattr("air_eval.workflow.similarity.BATCH", 3)
    study, cells = watched
    grids = dict(zip(cells, np.random.default_rng(1).random((8, 4, 8)) + 0.1))
    score(study, grids, name="model")
    result = similarity(study, "model")
    expected = np.array(
        [
            plainly(zoom(grids[key], (64, 32), order=1, mode="nearest", grid_mode=True), *cells[key])
            for key in cells
        ]
    )
    np.testing.assert_allclose(result.questions[METRICS], expected, atol=1e-4)
    summary = result.summary.set_index("metric").loc[METRICS]
    np.testing.assert_allclose(summary["mean"], expected.mean(0), atol=1e-4)
    assert ((summary["low"] < summary["mean"]) & (summary["mean"] < summary["high"])).all()
    assert (summary["images"] == 8).all() and result.notes == []


def test_box_weights_are_painted(watched):
    study, cells = watched
    boxes, weights = (
        np.array([[0, 0, 0.5, 0.75], [0.5, 0.5, 1, 1], [0.5, 0, 0.75, 0.75]]),
        [0.9, 1e-9, 1e-12],
    )
    painted = dense.paint(weights, (boxes * 256).astype(int), 256, 256)
    score(study, {"00": weights}, boxes={"image00": boxes}, name="boxes")
    fixated = painted[tuple(cells["00"])]
    auc = stats.mannwhitneyu(fixated, painted.ravel(), method="asymptotic")[0] / (12 * painted.size)
    found = similarity(study, "boxes").questions[["CC", "SIM", "NSS", "AUC"]].to_numpy()[0]
    np.testing.assert_allclose(found, [*np.take(plainly(painted, *cells["00"]), [0, 1, 3]), auc], atol=1e-4)


def test_what_is_undefined_or_left_out_is_said(watched):
    study, _ = watched
    score(study, {"00": np.eye(3), "01": np.eye(3) - 0.2, "02": np.zeros((3, 3))}, name="signed")
    result = similarity(study, "signed")
    assert result.summary["n"].tolist() == [2, 0, 0, 2, 2]
    assert result.notes == [
        "1 of 3 shared questions have an all-zero map.",
        f"Warning about signed: {study.sources['signed'].info.warnings[0]}",
        "SIM and KL are undefined for signed maps, and 1 questions have one.",
    ]
    assert "NSS and AUC need fixations" in similarity(study, "H-Tot", "signed").notes[-1]
    with pytest.raises(AirError, match="nobody"):
        similarity(study, "signed", "nobody")


def test_a_flat_grid_is_chance_despite_rounding(watched):
    study, cells = watched
    score(study, {key: np.full((7, 7), 1 / 49) for key in cells}, name="flat")
    assert (similarity(study, "flat").questions[["CC", "NSS", "AUC"]] == [0, 0, 0.5]).all(axis=None)
