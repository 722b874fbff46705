"""Studies that are not GQA's: own operations, masks, turned photos, and many answers or none."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import air_eval
from air_eval.vlm.attend import attend_pretrained
from air_eval.vlm.causal import causal_check
from air_eval.vlm.loading import adapt
from air_eval.vlm.sweep import sweep_heads
from tests.pretrained import tiny
from tests.pretrained.test_attend import counting, stored_maps
from tests.pretrained.test_replies import ELEVEN, saying, speaker
from tests.pretrained.test_sweep_and_causal import watching_the_cup

SIZE = (96, 60)
TRIANGLE = np.tri(24, dtype=bool)  # 300 pixels, as `watching_the_cup` expects


def cup(number, triangle=TRIANGLE):
    mask = np.zeros(SIZE[::-1], bool)
    mask[4 * number : 4 * number + 24, 12 * number : 12 * number + 24] = triangle
    return mask


def own_study(folder, answers=("red",) * 3, triangle=TRIANGLE, question="What color is the cup?", **fields):
    """A photo for each answer, in a subfolder, with a red triangle that is the first step's mask."""
    records = []
    for number, answer in enumerate(answers):
        (path := folder / "photos" / f"day{number}" / f"p{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        pixels = np.random.default_rng(number).integers(0, 120, (*SIZE[::-1], 3), dtype=np.uint8)
        pixels[cup(number)] = (255, 0, 0)
        Image.fromarray(pixels).save(path)
        steps = [
            {"operation": "spot $x_$", "regions": [{"mask": cup(number, triangle)}]},
            {"operation": "name", "after": [0]},
        ]
        record = {"question_id": f"q{number}", "image": path.name, "question": question, "answer": answer}
        records.append(record | {"steps": steps} | fields)
    return air_eval.decompose(None, steps=records, images=folder / "photos")


def test_the_causal_check_hides_a_masks_pixels_and_not_its_box(tmp_path):
    adapter, shown = watching_the_cup("blip")
    check = causal_check(adapter, own_study(tmp_path), tmp_path / "out")
    for number, (intact, treated, control) in enumerate(
        zip(shown[:3], shown[3::2], shown[4::2], strict=True)
    ):
        np.testing.assert_array_equal((treated != intact).any(axis=2), cup(number))
        assert ((control != intact).any(axis=2) & ~cup(number)).sum() == 300
    assert check.summary.set_index("operation")["effect"].to_dict() == {"spot $x_$": 1, "name": 1, "all": 1}


def test_the_sweep_and_the_chosen_heads_score_masks_as_the_dense_version_does(tmp_path):
    study, adapter = own_study(tmp_path), adapt(*tiny.build("blip"))
    grids, dense = np.zeros((3, 12, 6, 6)), np.zeros((3, 12))
    for number in range(3):
        photo = Image.open(study.photo(f"p{number}"))
        (reading,) = adapter.read(adapter.encode(photo), ["What color is the cup?"], [None])
        grids[number] = reading.heads[..., 1:].reshape(12, 6, 6)
        for head, grid in enumerate(grids[number]):
            pixels = np.array(Image.fromarray(np.float32(grid)).resize(SIZE, Image.Resampling.BILINEAR))
            dense[number, head] = (pixels[cup(number)].mean() - pixels.mean()) / pixels.std()
    heads = sweep_heads(adapter, study, tmp_path / "out").heads
    assert set(heads["operation"]) == {"spot $x_$", "name", "all"}
    np.testing.assert_allclose(heads.query("operation == 'name'")["air_e"], dense.mean(axis=0), atol=2e-3)
    maps = stored_maps(study, attend_pretrained(adapter, study, tmp_path / "a.npz", method="heads").path)
    for number in range(3):
        expected = grids[number, np.delete(dense, number, axis=0).sum(axis=0).argmax()]
        np.testing.assert_allclose(maps[f"q{number}"], expected / expected.sum(), atol=1e-3)


@pytest.mark.parametrize("verb", [sweep_heads, causal_check])
def test_work_on_another_mask_in_the_same_box_is_not_resumed(verb, tmp_path):
    def run(triangle, stop_at=None, out=tmp_path / "out"):
        encoded = counting(adapter := adapt(*tiny.build("blip")), stop_at)
        return verb(adapter, own_study(tmp_path, triangle=triangle), out).files(), len(encoded)

    files, work = run(TRIANGLE.T, out=None)
    with pytest.raises(KeyboardInterrupt):
        run(TRIANGLE, stop_at=work - 1)
    resumed, redone = run(TRIANGLE.T)
    assert redone == work
    assert all(resumed[name] == files[name] for name in files if name.endswith(".csv"))


def with_tags(study):
    """Store each photo on its side, with the EXIF tag that sets it upright again."""
    tag = Image.Exif()
    tag[ExifTags.Base.Orientation] = 6
    for path in map(study.photo, study.questions["image_id"]):
        Image.open(path).rotate(90, expand=True).save(path, exif=tag)


def test_a_photo_is_turned_as_its_regions_are(tmp_path, caplog):
    study = own_study(tmp_path)
    adapter, upright = watching_the_cup("blip")
    causal_check(adapter, study, limit=1)
    with_tags(study)
    adapter, turned = watching_the_cup("blip")
    causal_check(adapter, study, limit=1)
    np.testing.assert_array_equal(turned, upright)
    assert "another shape" not in caplog.text


def test_a_data_set_that_ignores_the_tag_gets_the_stored_pixels_and_resumes_no_turned_work(tmp_path):
    def study(turn):
        record = {"question": "Is there a cup?", "regions": [{"box": [0, 0, 9, 9]}]}
        record["conventions"] = {"turn_photos": turn}
        records = [record | {"question_id": name, "image": name} for name in ("p0", "p1", "p2")]
        return air_eval.decompose(None, steps=records, images=tmp_path / "photos")

    with_tags(own_study(tmp_path))
    counting(adapter := adapt(*tiny.build("blip")), stop_at=2)
    with pytest.raises(KeyboardInterrupt):
        attend_pretrained(adapter, study(True), tmp_path / "a.npz", batch_size=1)
    adapter, stored = watching_the_cup("blip")
    attend_pretrained(adapter, study(False), tmp_path / "a.npz", batch_size=1)
    assert [photo.shape[:2] for photo in stored] == [SIZE] * 3


TEN_PEOPLE = ["blue"] * 7 + ["red"] * 2 + ["dog"]


@pytest.mark.parametrize(
    ("grading", "answer", "accuracy", "probability"),
    [
        ("vqa", ["blue", "red"], 1, 0.5 + 0.3),
        ("vqa", ["blue", "dog"], 0, 0.3 + 0.2),
        ("vqa", ["Red.", "red", "the red"], 1, 0.5),
        ("vqa", "A dog.", 0, 0.2),
        ("exact", "A dog.", 0, 0),
        ("exact", "Blue.", 0, 0.3),
        ("vqa-consensus", TEN_PEOPLE, 0.6, 0.5 * 0.6 + 0.3 * 1 + 0.2 * 0.3),
    ],
)
def test_attend_and_score_grade_by_the_studys_rule(
    grading, answer, accuracy, probability, tmp_path, monkeypatch
):
    monkeypatch.setattr("air_eval.vlm.adapter.TOKENS_AT_ONCE", 9)
    study = own_study(tmp_path, [answer, None], conventions={"grading": grading})
    adapter = speaker({":": {"Red": 0.5, "blue": 0.3, "dog": 0.2}})
    result = attend_pretrained(adapter, study, tmp_path / "a.npz", method="mean")
    air_eval.score(study, result.path)
    assert (result.questions, result.graded, study.sources["a"].graded) == (2, 1, 1)
    assert result.accuracy == pytest.approx(accuracy) == study.sources["a"].accuracy
    assert study.answers("a")["performance"].item() == pytest.approx(probability, abs=1e-4)


def test_a_sentences_full_stop_and_capital_are_optional(tmp_path):
    study = own_study(tmp_path, ["Red on the table."], conventions={"grading": "exact"})
    follows = saying("red", "on", "the", "table") | {"Red": {"on": 1}, "table": {".": 0.5, "</s>": 0.5}}
    adapter = speaker(follows | {":": {"dog": 0.6, "red": 0.3, "Red": 0.1}})
    air_eval.score(study, attend_pretrained(adapter, study, tmp_path / "a.npz", method="mean").path)
    assert study.answers("a")["performance"].item() == pytest.approx(0.4, abs=1e-4)


def test_questions_with_no_answers_have_maps_and_no_complaint_about_replies(tmp_path, caplog):
    study = own_study(tmp_path, [None] * 2)
    result = attend_pretrained(speaker(saying("dog", "dog")), study, tmp_path / "a.npz", method="mean")
    assert (result.accuracy, result.graded, result.unanswered) == (None, 0, {})
    assert len(stored_maps(study, result.path)) == 2
    assert "replies" not in caplog.text


def test_without_right_answers_the_causal_check_follows_the_models_own(tmp_path):
    adapter = adapt(*tiny.build("blip"))
    adapter._answer = lambda asked: (
        [adapter.tokenizer.encode("dog", add_special_tokens=False)] * len(asked.states)
    )
    own, told = (causal_check(adapter, own_study(tmp_path, [answer])) for answer in (None, "dog"))
    columns = ["intact", "regions_hidden", "elsewhere_hidden"]
    np.testing.assert_allclose(own.steps[columns], told.steps[columns], rtol=1e-5)
    assert "probability of the model's own answer" in own.files()["causal.md"].decode()
    mixed = causal_check(adapter, own_study(tmp_path, ["dog", None]))
    assert (mixed.probability_of, mixed.steps_left_out) == ("the right answer", {"no right answer": 2})


@pytest.mark.parametrize(
    ("question", "answer", "method", "warning"),
    [
        ("Describe the image.", None, "contrast", "1 of 1 questions ask for a description"),
        ("Describe the image.", None, "gradient", None),
        ("Which word describes the cup?", None, "contrast", None),
        ("What is it?", " ".join(ELEVEN[2:] * 2), "mean", "no reply to them can be right"),
        ("What is it?", [" ".join(ELEVEN[2:] * 2), "red"], "mean", None),
    ],
)
def test_questions_that_do_not_suit_the_run_are_named(question, answer, method, warning, tmp_path):
    study = own_study(tmp_path, [answer], question=question)
    air_eval.score(
        study, attend_pretrained(speaker(saying("red")), study, tmp_path / "a.npz", method=method).path
    )
    assert [warning in text for text in study.sources["a"].info.warnings] == [True] * bool(warning)
