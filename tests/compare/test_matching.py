"""The difference at one resolution, against maps that are averaged the slow and plain way."""

import itertools

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval import SourceInfo
from air_eval.analysis.metrics import METRICS, is_built_in
from air_eval.attention.maps import FITS
from air_eval.attention.pooling import common_grids, grid_of, pooled
from air_eval.formats import bundle
from air_eval.reporting.comparison import comparison_table
from air_eval.study.kept_maps import PackedArray
from air_eval.workflow import matching
from air_eval.workflow.loading import load_index, load_named
from tests.core.test_fits import canvas

STATISTICS = ["first", "second", "difference", "low", "high", "p", "p_holm"]


def averaged(grid, fit, size, shape, onto="stretch"):
    """Each side is cut into slivers that no edge splits. Those of which nothing is known are NaN."""
    old, new = canvas(grid.shape, fit, *size), canvas(shape, onto, *size)
    for axis in (0, 1):
        (length, start), (new_length, new_start) = (
            (size[1 - axis], 0) if how == "stretch" else own[1 - axis :: 2]
            for how, own in ((fit, old), (onto, new))
        )
        unit, rim = len(grid) * shape[axis], max(length, new_length)
        line = np.full(((size[1 - axis] + 2 * rim) * unit, grid.shape[1]), np.nan)
        line[rim * unit : -rim * unit] = 0
        line[(rim + start) * unit :][: length * unit] = np.repeat(grid, length * shape[axis], axis=0)
        cells = np.split(line[(rim + new_start) * unit :][: new_length * unit], shape[axis])
        means = pd.DataFrame(np.ma.masked_invalid(cells).mean(axis=1).filled(np.nan))
        grid = means.ffill().bfill().to_numpy().T
    return grid


def add_averaged(study, name, maps, shape_of, fit="stretch", onto="stretch", **options):
    def one(values, key):
        if values.ndim == 3:
            return np.stack([one(part, key) for part in values])
        return averaged(values, fit, study.catalog.sizes[int(key)].tolist(), shape_of(int(key)), onto)

    maps = {key: one(values, key) for key, values in maps.items()}
    air_eval.score(study, maps, name=name, grid="stored", fit=onto, **options)


def assert_same(table, prefix, expected):
    assert table["matched_n"].tolist() == expected["n"].tolist()
    assert expected["n"].iloc[-1] > 0
    np.testing.assert_allclose(table[[prefix + name for name in STATISTICS]], expected[STATISTICS], atol=1e-5)


@pytest.mark.parametrize(("fit", "onto"), [*itertools.product(FITS, FITS)])
def test_averaging_is_exact_for_any_sides_and_fits(fit, onto):
    rng = np.random.default_rng(0)
    for _ in range(6):
        values, sizes = rng.normal(size=(3, *rng.integers(1, 12, 2))), rng.integers(3, 30, (3, 2))
        shape = tuple(rng.integers(1, 9, 2).tolist())
        expected = [averaged(grid, fit, size, shape, onto) for grid, size in zip(values, sizes.tolist())]
        np.testing.assert_allclose(pooled(values, fit, sizes, shape, onto), expected, atol=1e-12)


def test_a_pattern_that_averages_out_leaves_a_flat_map():
    pattern = np.tile([0.1, 0.7, -0.8], (9, 3))[None] * np.linspace(1, 2, 9)[:, None]
    assert np.ptp(pooled(pattern, "stretch", np.array([[90, 90]]), (3, 3), "stretch")) == 0


@pytest.mark.parametrize(
    ("first", "second", "common", "finer"),
    [
        (((24, 24), "pad"), ((18, 24), "stretch"), None, [False, False]),
        (((24, 24), "stretch"), ((24, 24), "pad"), ((24, 24), "pad"), [True, False]),
        (((24, 24), "stretch"), ((24, 24), "crop"), ((24, 24), "stretch"), [False, True]),
        (((8, 8), "stretch"), ((9, 9), "pad"), ((7, 8), "stretch"), [True, True]),
    ],
)
def test_resolution_is_the_size_of_a_cell_on_the_image(first, second, common, finer):
    grids, is_finer = common_grids(grid_of(*first)[None], grid_of(*second)[None], np.array([[640, 480]]))
    assert is_finer[:, 0].tolist() == finer
    assert common is None or grids[0].tolist() == grid_of(*common).tolist()


@pytest.mark.parametrize(("fit", "onto"), [*itertools.product(FITS, FITS)])
def test_the_finer_source_is_scored_on_the_coarser_grid(new_study, add_grids, fit, onto):
    study = new_study(12)
    fine = add_grids(study, "fine", (14, 13), fit=fit)
    add_grids(study, "coarse", (3, 3), fit=onto)
    add_averaged(study, "averaged", fine, lambda _: (3, 3), fit, onto)
    table = air_eval.compare(study, "coarse", "fine")
    assert_same(table, "matched_", air_eval.compare(study, "coarse", "averaged"))
    assert_same(table, "unmatched_", table)
    assert ("crop cuts off" in table.attrs["notes"][0]) == (onto == "crop" != fit)
    itself = air_eval.compare(study, "fine", "averaged").iloc[-1]
    assert (itself["matched_difference"], itself["matched_p"]) == (0, 1)


def test_every_metric_on_grids_that_vary_and_cross(new_study, add_grids):
    study = new_study()
    metrics = [*filter(is_built_in, METRICS), "pointing@4"]
    shapes = np.random.default_rng(1).choice([2, 5, 7], (2, 24, 2))
    for name, own in zip("ab", shapes):
        options = {"frames": "steps", "metrics": metrics}
        maps = add_grids(study, name, lambda n, own=own: (3, *own[n]), **options)
        add_averaged(study, f"{name}2", maps, lambda n: tuple(shapes[:, n].min(axis=0)), **options)
    for metric in ["own_step", "specificity", *metrics]:
        expected = air_eval.compare(study, "a2", "b2", metric=metric)
        assert "matched_n" not in expected
        assert_same(air_eval.compare(study, "a", "b", metric=metric), "matched_", expected)


@pytest.mark.parametrize("metric", ["own_step", "specificity"])
@pytest.mark.parametrize("shapes", [[(9, 9), (3, 4, 4)], [(3, 9, 9), (4, 4)]])
def test_a_whole_map_stands_in_for_step_maps(new_study, add_grids, metric, shapes):
    study = new_study(12)
    frames = [{"frames": "steps"} if len(shape) == 3 else {} for shape in shapes]
    fine = add_grids(study, "fine", shapes[0], **frames[0])
    add_grids(study, "coarse", shapes[1], **frames[1])
    add_averaged(study, "averaged", fine, lambda _: (4, 4), **frames[0])
    table, expected = (
        air_eval.compare(study, name, "coarse", metric=metric) for name in ("fine", "averaged")
    )
    assert_same(table, "matched_", expected)


def test_people_with_time_bins_and_the_shuffled_baseline(new_study, add_grids):
    study, human = new_study(12), SourceInfo("human", "time")
    people = add_grids(study, "H", (2, 32, 32), info=human)
    add_grids(study, "model", (5, 5))
    add_averaged(study, "averaged", people, lambda _: (5, 5), info=human)
    air_eval.score_baseline(study, "shuffled", source="model")
    for other in ("model", "shuffled"):
        assert_same(
            air_eval.compare(study, "H", other), "matched_", air_eval.compare(study, "averaged", other)
        )
    assert "matched_n" not in air_eval.compare(study, "model", "shuffled")


def test_boxes_and_fixed_baselines_have_no_grid(new_study, add_grids):
    study = new_study(12)
    add_grids(study, "grid", (5, 5))
    boxes = {f"i{image}": [[0, 0, 9, 9], [5, 5, 19, 19]] for image in range(6)}
    add_grids(study, "boxes", (2,), boxes=boxes, grid=None, fit=None)
    for baseline in ("uniform", "oracle"):
        air_eval.score_baseline(study, baseline)
    for other in ("boxes", "proposals", "center", "uniform", "oracle"):
        table = air_eval.compare(study, "grid", other)
        assert "matched_n" not in table
        assert f"as {other} has no grid" in table.attrs["notes"][-1]


def test_with_some_maps_kept_both_differences_are_on_the_same_steps(
    new_study, add_grids, tmp_path, monkeypatch
):
    study, rng = new_study(), np.random.default_rng(0)
    fine = {str(number): rng.random((9, 9)).astype(np.float32) for number in range(24)}
    monkeypatch.setattr(bundle, "BATCH_BYTES", 13 * 4 * 81)
    bundle.write_bundle(tmp_path / "fine.npz", itertools.starmap(bundle.Attended, fine.items()))
    air_eval.score(study, tmp_path / "fine.npz", keep_maps=1e-6, fit="stretch")
    kept = {key: fine[key] for maps in study.maps("fine") for key in maps.question_ids}
    assert 10 <= len(kept) < 24
    air_eval.score(study, kept, name="part", fit="stretch")
    add_averaged(study, "averaged", kept, lambda _: (4, 4))
    add_grids(study, "coarse", (4, 4), keep_maps=0)

    table = air_eval.compare(study, "fine", "coarse")
    assert table["n"].iloc[-1] == 72
    assert_same(table, "matched_", air_eval.compare(study, "averaged", "coarse"))
    assert_same(table, "unmatched_", air_eval.compare(study, "part", "coarse"))
    assert f"leaves out {24 - len(kept)} of 24 questions" in table.attrs["notes"][-1]
    assert "no random sample" in table.attrs["notes"][-1]
    assert [block.label for block in comparison_table(table).blocks] == [
        "As scored, on all 72 steps",
        f"As scored, on {3 * len(kept)} of them",
        f"Matched, on those {3 * len(kept)}",
    ]


def test_with_no_map_kept_the_mend_is_given_only_where_one_is_needed(new_study, add_grids, caplog):
    study = new_study(12)
    for name, shape in {
        "fine": (9, 9),
        "same": (9, 9),
        "coarse": (4, 4),
        "any": lambda n: (4, 4 + n),
    }.items():
        add_grids(study, name, shape, keep_maps=0)
    assert air_eval.compare(study, "fine", "same").attrs["notes"] == []
    assert "keep_maps" not in caplog.text
    table = air_eval.compare(study, "coarse", "fine", by="size")
    assert "matched_difference" not in table  # A report would print its NaN as a finding.
    assert len(comparison_table(table).blocks) == 1
    assert "12 of 12 questions, as the study did not keep their maps of fine" in table.attrs["notes"][-1]
    assert "`keep_maps=`" in caplog.text
    assert "their maps of any" in air_eval.compare(study, "any", "coarse").attrs["notes"][-1]


@pytest.mark.parametrize("keep_maps", [0, 512])
def test_maps_on_finer_cells_than_their_tokens_are_matched_by_tokens(
    new_study, add_grids, tmp_path, keep_maps
):
    study, rng = new_study(12), np.random.default_rng(0)
    records = [bundle.Attended(str(n), rng.random((8, 6)), token_grid=(4, 6)) for n in range(12)]
    bundle.write_bundle(tmp_path / "padded.npz", records)
    air_eval.score(study, tmp_path / "padded.npz", fit="stretch", keep_maps=keep_maps)
    assert study.sources["padded"].read_as == "4×6 tokens on 8×6 grids"
    add_grids(study, "same", (4, 6))
    assert "matched_difference" not in air_eval.compare(study, "same", "padded")

    maps = add_grids(study, "plain", (8, 6))
    halved = {key: one.reshape(4, 2, 6).mean(axis=1) for key, one in maps.items()}
    air_eval.score(study, halved, name="halved", grid="stored", fit="stretch")
    expected = air_eval.compare(study, "halved", "padded")["difference"]
    matched = air_eval.compare(study, "plain", "padded")["matched_difference"]
    np.testing.assert_allclose(matched, expected, atol=1e-6)
    if keep_maps:
        air_eval.score_baseline(study, "shuffled", source="padded", name="moved")
        assert "matched_difference" not in air_eval.compare(study, "same", "moved")


@pytest.mark.parametrize("tokens", [(9, 6), (0, 6), (4,)])
def test_a_token_grid_that_cannot_be_is_refused(tmp_path, tokens):
    with pytest.raises(air_eval.AirError, match="at most the rows and columns"):
        bundle.write_bundle(tmp_path / "a.npz", [bundle.Attended("0", np.ones((8, 6)), token_grid=tokens)])


def test_a_map_that_lies_outside_the_others_crop_is_counted(new_study, add_grids):
    study = new_study(12)
    maps = add_grids(study, "fine", (40, 40))
    width, height = study.catalog.sizes[0]
    assert abs(width - height) > 4
    maps["0"] = np.pad([[1.0]], (0, 39))
    air_eval.score(study, maps, name="fine", fit="stretch", replace=True)
    add_grids(study, "coarse", (3, 3), fit="crop")
    table = air_eval.compare(study, "fine", "coarse")
    assert table[["n", "matched_n"]].iloc[-1].tolist() == [36, 33]
    assert "leaves out 3 steps" in table.attrs["notes"][-1]


def test_pairs_share_their_averaging_and_equal_shapes_read_no_map(new_study, add_grids, monkeypatch):
    study = new_study()
    add_grids(study, "fine", (9, 9))
    add_grids(study, "a", (4, 4), range(16))
    add_grids(study, "b", (4, 4), range(8, 24))
    add_grids(study, "c", (3, 5))
    index = load_index(study)
    fine, *others = load_named(study, index, ["fine", "a", "c", "b"])
    alone = [air_eval.compare(study, "fine", other.name).iloc[-1] for other in others]
    done = []
    monkeypatch.setattr(
        matching, "pooled", lambda values, *rest: done.append(len(values)) or pooled(values, *rest)
    )
    pairs = [(fine, other) for other in others]
    for (table, matched), expected in zip(matching.compare_pairs(study, index, pairs, None), alone):
        assert table.loc["all", "matched_p"] == pytest.approx(expected["matched_p"])
        assert matched.grid in ("4×4", "3×5")
    assert done == [16, 24, 8]

    [(table, matched)] = matching.compare_pairs(study, index, pairs[1:2], None, most_questions=10)
    assert table.loc["all", ["n", "matched_n"]].tolist() == [72, 30]
    assert "a random 10 of 24 questions" in matched.notes[-1]

    monkeypatch.delattr(PackedArray, "unpack")
    assert matching.compare_pairs(study, index, [(others[0], others[2])], None)[0][1].scores is None
