import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from air_eval.errors import AirError
from air_eval.formats.photos import read_photo
from air_eval.reporting.heads import heads_figure
from air_eval.vlm import causal, sweep
from air_eval.vlm.hiding import elsewhere
from air_eval.vlm.keeping import PROBE_SHAPE
from air_eval.vlm.loading import adapt
from air_eval.vlm.photos import gather_photos
from air_eval.workflow.score import score_maps
from tests.pretrained import tiny
from tests.pretrained.test_attend import air, saved


def test_the_sweep_equals_scoring_each_head_alone(study, tmp_path):
    out = tmp_path / "out"
    result = air("sweep", saved("blip", tmp_path / "model"), study.path, "--out", out)
    assert sorted(path.name for path in out.iterdir()) == sorted(sweep.FILES)
    assert result["left_out"]["no regions"] == 1
    assert "1 no regions" in (out / "sweep-best.md").read_text()
    adapter, frames = adapt(*tiny.build("blip")), []
    for row in study.questions[:12].itertuples():
        (reading,) = adapter.read(
            adapter.encode(read_photo(study.photo(row.image_id))), [row.question], [None]
        )
        scores = score_maps(study, [row.question_id] * 12, reading.heads[..., 1:].reshape(12, 6, 6))
        frames.append(scores.assign(number=np.arange(12).repeat(2), image=row.image_id))
    selects = pd.concat(frames).query("operation == 'select'")
    means = selects.groupby("number")["air_e"].mean()
    heads = pd.DataFrame(result["heads"]).query("operation == 'select'")
    np.testing.assert_allclose(heads["air_e"], means[heads["layer"] * 4 + heads["head"]], atol=1e-4)
    best = next(row for row in result["best"] if row["operation"] == "select")
    assert (best["layer"], best["head"]) == divmod(means.idxmax(), 4)
    held_out = [
        own.loc[
            own["number"] == selects[selects["image"] != image].groupby("number")["air_e"].mean().idxmax()
        ]
        for image, own in selects.groupby("image")
    ]
    assert best["held_out"] == pytest.approx(pd.concat(held_out)["air_e"].mean(), abs=1e-4)
    with pytest.raises(AirError, match="replace=True"):
        sweep.sweep_heads(adapter, study, out)


def test_one_photo_has_no_held_out_score(study):
    assert sweep.sweep_heads(adapt(*tiny.build("blip")), study, limit=1).best["held_out"].isna().all()


def test_a_head_with_one_lucky_step_is_not_the_best(study):
    photos, _ = gather_photos(study, 6)
    scores = np.full((1, 2, 12), np.nan)
    scores[0, 0, 0], scores[0, 1] = 3, 1
    best = sweep.summarise(study, photos, [scores])[1].set_index("operation")
    assert best.loc["select", ["head", "n", "air_e"]].tolist() == [1, 6, 1]


def watching_the_cup(name):
    """A model whose probability, once something is hidden, is the share of the red cup that is left."""
    adapter, shown = adapt(*tiny.build(name)), []
    prepare, left = adapter.prepare, []

    def noting(photo):
        if np.shape(photo) == PROBE_SHAPE:  # the cache's own picture
            return prepare(photo)
        shown.append(np.array(photo))
        staged = prepare(photo)
        left.append((staged.layout, (shown[-1][..., 0] == 255).sum() / 300))
        return staged

    adapter.prepare = noting
    adapter.probabilities = lambda posed, *_: [
        float(share) for one in posed for layout, share in left if layout is one.image.layout
    ]
    return adapter, shown


def test_hiding_what_a_model_uses_has_an_effect_and_hiding_the_rest_has_none(study):
    adapter, shown = watching_the_cup("blip")
    check = causal.causal_check(adapter, study, limit=6)
    assert len(check.steps) == 12
    assert (check.steps["regions_hidden"] == 0).all()
    assert (check.steps["elsewhere_hidden"] == 1).all()
    assert (check.steps["area"] == 0.05).all()
    assert check.summary.set_index("operation")["effect"].to_dict() == {"query": 1, "select": 1, "all": 1}
    assert len(shown) == 6 * 3  # two steps with the same regions are tried once
    intact, treated, control = shown[0], *shown[6:8]
    assert (treated != intact).any(axis=2).sum() == (control != intact).any(axis=2).sum() == 300


def test_nothing_is_hidden_where_a_centre_crop_cannot_see(study):
    adapter, shown = watching_the_cup("llava-crop")
    check = causal.causal_check(adapter, study, limit=4)
    assert check.steps["area"].tolist()[::2] == [75 / 6000, 0.05, 0.05, 75 / 6000]
    for intact, control in zip(shown[:4], shown[5::2], strict=True):
        columns = np.flatnonzero((control != intact).any(axis=(0, 2)))
        assert 20 <= columns[0] < columns[-1] < 80


def test_the_causal_command_uses_the_models_probabilities(study, tmp_path):
    out = tmp_path / "out"
    result = air("causal", saved("qwen2-vl", tmp_path / "model"), study.path, "--out", out, "--limit", 1)
    assert sorted(path.name for path in out.iterdir()) == sorted(causal.FILES)
    adapter, photo = adapt(*tiny.build("qwen2-vl")), read_photo(study.photo("i0"))
    covered = photo.copy()
    covered.paste(tuple(np.mean(photo, axis=(0, 1)).round().astype(int).tolist()), (5, 5, 25, 20))
    for name, picture in (("intact", photo), ("regions_hidden", covered)):
        (reading,) = adapter.read(adapter.encode(picture), ["What color is the cup?"], ["red"])
        assert result["steps"][0][name] == pytest.approx(reading.probability, rel=1e-4)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 1))
def test_the_area_elsewhere_is_exact_and_free(seed, share):
    rng = np.random.default_rng(seed)
    free = rng.random((20, 30)) < rng.uniform(0.1, 1)
    area = int(share * free.sum())
    mask = elsewhere(area, free, rng)
    assert mask.sum() == (mask & free).sum() == area


@pytest.mark.parametrize(("limit", "enough"), [(4, False), (5, True)])
def test_under_five_photos_nothing_is_marked_or_tested(limit, enough, study):
    adapter = adapt(*tiny.build("blip"))
    check, swept = (
        causal.causal_check(adapter, study, limit=limit),
        sweep.sweep_heads(adapter, study, limit=limit),
    )
    assert (check.summary[["p", "low", "r"]].notna() == enough).all(axis=None)
    assert any(axes.lines for axes in heads_figure(swept.heads, swept.best, "blip").axes) == enough
    for text in (check.files()["causal.md"].decode(), swept.files()["sweep-best.md"].decode()):
        assert f"over {2 * limit} steps of {limit} questions on {limit} photos" in text
        assert f"| all | {2 * limit} | {limit} |" in text
        assert "**" not in text
