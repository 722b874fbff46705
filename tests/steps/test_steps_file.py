import gzip
import json
from copy import deepcopy
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

import air_eval
from air_eval import AirError, Question, Region, Step
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, air

CUP, PLATE, FORK = [10, 20, 40, 50], [50, 10, 90, 30], [60, 40, 70, 55]
ABOUT = {"image": "kitchen.jpg", "width": 100, "height": 60}
RECORDS = [
    {
        "question_id": "007",
        **ABOUT,
        "question": "Is the café's cup left of the plate?",
        "answer": "yes",
        "tags": {"kind": "spatial"},
        "steps": [
            {"operation": "find", "words": "cup", "regions": [{"box": CUP}]},
            {"operation": "find", "words": "plate", "regions": [{"box": PLATE}, {"box": FORK}]},
            {"operation": "relate", "after": [0, 1]},
        ],
    },
    {"question_id": "7", **ABOUT, "answer": "none", "regions": [{"box": FORK}]},
]
CSV = """question_id,image,width,height,question,answer,tags.kind,step,operation,words,after,x0,y0,x1,y1
007,kitchen.jpg,100,60,Is the café's cup left of the plate?,yes,spatial,1,find,cup,,10,20,40,50
7,kitchen.jpg,100,60,,none,,,,,,60,40,70,55
007,kitchen.jpg,100,60,,,,3,relate,,1 2,,,,
007,kitchen.jpg,100,60,,,,2,find,plate,,50,10,90,30
007,kitchen.jpg,100,60,,,,2,find,plate,,60,40,70,55
"""
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def steps(*records, **options):
    return air_eval.decompose(None, steps=list(records), **options)


def test_each_question_has_its_own_regions_and_the_studys_operations():
    study, grid = steps(*RECORDS), np.random.default_rng(0).random((4, 5))
    z = dense.standardise(dense.stretch(grid, 100, 60))
    cup, plate, fork = (z[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in (CUP, PLATE, FORK))
    scored = air_eval.score(study, {"007": grid, "7": grid})
    np.testing.assert_allclose(
        scored.scores["air_e"], [cup, max(plate, fork), (cup + max(plate, fork)) / 2, fork]
    )
    assert list(scored.summary)[4:] == ["find", "relate", "evidence", "all"]
    assert study.steps["depth"].tolist() == [1, 1, 2, 1]
    assert study.tags["kind"].dropna().to_dict() == {0: "spatial"}


FORMS = {
    "plain.jsonl": lambda path: path.write_text(LINES, "utf-8"),
    "windows.jsonl": lambda path: path.write_text("\n" + LINES + "\n", "utf-8-sig", newline="\r\n"),
    "packed.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "list.json": lambda path: path.write_text(json.dumps(RECORDS, indent=2)),
    "lines.json": lambda path: path.write_text(LINES, "utf-8"),
    "keyed.json": lambda path: path.write_text(json.dumps({r["question_id"]: r for r in RECORDS})),
    "pandas.jsonl": lambda path: pd.DataFrame(RECORDS).to_json(path, orient="records", lines=True),
    "nested.parquet": lambda path: pq.write_table(pa.Table.from_struct_array(pa.array(RECORDS)), path),
    "boxes.csv": lambda path: path.write_text(CSV, "utf-8"),
    "excel.csv": lambda path: path.write_text(CSV.replace(",", ";"), "cp1252", newline="\r\n"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_file_gives_the_same_study(tmp_path, name):
    FORMS[name](tmp_path / name)
    study, clean = air_eval.decompose(None, steps=tmp_path / name), steps(*RECORDS)
    assert study.manifest.digest == clean.manifest.digest
    for table in ("questions", "steps", "tags"):
        pd.testing.assert_frame_equal(getattr(study, table), getattr(clean, table))


def test_objects_arrays_and_tables_in_memory(tmp_path):
    cup, plate, fork = (Region(box=np.float32(box)) for box in (CUP, PLATE, FORK))
    found = [Step("find", "cup", [cup]), Step("find", "plate", [plate, fork]), Step("relate", after=[0, 1])]
    about = ABOUT | {"width": np.int64(100), "image": Path("kitchen.jpg")}
    objects = (
        Question("007", steps=found, answer="yes", **about),
        Question(7, regions=[fork], answer="none", **about),
    )
    FORMS["boxes.csv"](tmp_path / "boxes.csv")
    boxes = pd.read_csv(tmp_path / "boxes.csv", dtype={"question_id": str})
    for given in (iter(objects), pd.DataFrame(RECORDS), boxes):
        assert air_eval.decompose(None, steps=given).manifest.digest == steps(*RECORDS).manifest.digest


def test_the_schema_takes_the_records():
    schema = json.loads((Path(__file__).parents[2] / "data_schemas/steps.json").read_bytes())
    for record in RECORDS:
        jsonschema.validate(record, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(RECORDS[1] | {"regions": [{"bbox": CUP}]}, schema)


def one(**step):
    return {"steps": [{"operation": "find", "regions": [{"box": CUP}]}, {"operation": "see"} | step]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (one(regions=[{"bbox": CUP}]), r"unknown field `bbox` - at `steps\[1\].regions\[0\]`"),
        (one(regions=[{"box": [50, 10, 20, 30]}]), "step 1: the box .* not a width and height"),
        (one(regions=[{"box": [0.1, 0.2, 0.5, 1]}]), "within 0–1"),
        (one(regions=[{"polygon": [[0.1, 0.2], [0.5, 1], [0.9, 0.3]]}]), "within 0–1"),
        (one(regions=[{"polygon": [[1, 2], [1e12, 9], [9, 3]]}]), "far beyond any image"),
        (one(regions=[{"polygon": [1, 2, 30, 9, 9]}]), "a polygon must be"),
        (one(regions=[{"box": [1, 2, float("nan"), 9]}]), "NaN"),
        (one(regions=[{"box": CUP, "mask": "a.png"}]), "one of box, polygon"),
        (one(regions=[{"mask": "gone.png"}]), "gone.png: no such file"),
        (
            one(regions=[{"rle": {"size": [100, 60], "counts": [0, 6000]}}]),
            "is 60×100, but its image is 100×60",
        ),
        (one(regions=[{"rle": {"size": [60, 100], "counts": [0, 5000]}}]), "add up to 6,000"),
        (one(regions=[{"rle": {"size": [60, 100], "counts": "0~"}}]), "no RLE"),
        (one(regions=[{"mask": [[1], [1, 0]]}]), "a mask must be"),
        (one(words="\ud83d"), "half of a character"),
        (one(after=[1]), "Steps count from 0"),
        (one(terms=[{"best_of": [0]}]), "names the regions"),
        (one(operation="All"), "cannot name an operation"),
        (one() | {"regions": []}, "either `steps` or `regions`"),
        ({"steps": None}, "either `steps` or `regions`"),
        (one() | {"width": None, "height": None}, "photo 'kitchen.jpg' is not in .* --images"),
        (one() | {"width": None}, "both `width` and `height`"),
    ],
)
def test_a_mistake_names_its_record(tmp_path, change, message):
    from air_cli.terms import in_our_terms

    path = tmp_path / "steps.jsonl"
    path.write_text(LINES + json.dumps({"question_id": "bad", **ABOUT} | change), "utf-8")
    with pytest.raises(AirError) as caught:
        air_eval.decompose(tmp_path / "study", steps=path)
    assert str(caught.value).startswith(f"{path}: question 'bad' (line 3): ")
    assert pd.Series([in_our_terms(str(caught.value))]).str.contains(message).all()
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question_id": 7}, "question '7' is given twice"),
        ({"width": 200}, "of 200×60, and an earlier one as 'kitchen.jpg' of 100×60"),
        ({"image": "kitchen.png"}, "another `image_id`"),
        ({"conventions": {"grading": "exact"}}, "other `conventions`"),
        ({"regions": [{"box": [300, 500, 700, 900]}] * 3}, "3 of the 7 regions have a box outside"),
        ({"regions": [{"box": [30, 50, 700, 900]}] * 9}, "9 of the 13 regions have over a tenth"),
    ],
)
def test_records_that_do_not_fit_together(change, message):
    with pytest.raises(AirError, match=message):
        steps(*RECORDS, RECORDS[1] | {"question_id": "8"} | change)


def test_what_is_passed_over_is_counted(caplog):
    empty = [{"box": [5, 5, 5.2, 9]}, {"mask": np.zeros((60, 100))}, {"polygon": [[5, 5], [9, 9]]}]
    other = {"question_id": "8", **ABOUT, "anwser": "no"} | one(regions=empty)
    other["steps"] += [
        {"operation": "think"},
        {"operation": "sum", "after": [0, 1]},
        {"operation": "sum", "after": [2]},
    ]
    study = steps(*RECORDS, other, {"question_id": "9", **ABOUT, "steps": []})
    summary = study.manifest.summary
    assert summary.objects_left_out == {"a box with no area": 1, "a mask with no pixel": 2}
    assert summary.left_out == {"no steps": 1} and sum(summary.no_region.values()) == 3
    assert "`anwser` was not read, in 1 records" in caplog.text
    cup, *rest = air_eval.score_maps(study, ["8"], [np.eye(3)])["air_e"]
    np.testing.assert_array_equal(rest, [np.nan, np.nan, cup, np.nan])


def test_any_accepted_answer_is_right_by_vqas_normalisation():
    records = [
        RECORDS[1] | {"question_id": i, "answer": answer}
        for i, answer in enumerate([2, ["sofa", "couch"], "cat"])
    ]
    said = {"0": "Two", "1": "the couch.", "2": "dog"}
    study = air_eval.score(steps(*records), dict.fromkeys(said, np.eye(2)), name="M", answers=said).study
    assert study.answers("M")["correct"].tolist() == [1, 1, 0]


@pytest.fixture
def phone(tmp_path):
    """A photo that shows as 60×100 with a red patch, stored on its side in a subfolder."""
    shown, exif = Image.new("RGB", (60, 100)), Image.Exif()
    shown.paste("red", (5, 70, 25, 90))
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "photos/2026").mkdir(parents=True)
    shown.rotate(90, expand=True).save(tmp_path / "photos/2026/hall.jpg", exif=exif)
    return {"question_id": "q", "image": "hall.jpg", "regions": [{"box": [5, 70, 25, 90]}]}


@pytest.mark.parametrize("image", ["hall.jpg", "hall", "2026\\hall.jpg", "./photos/2026/hall.jpg"])
def test_photos_are_found_in_subfolders_and_turned(tmp_path, phone, image):
    (tmp_path / "steps.jsonl").write_text(json.dumps(phone | {"image": image}))
    for images in (None, tmp_path / "photos"):
        study = air_eval.decompose(None, steps=tmp_path / "steps.jsonl", images=images)
        photo = np.asarray(study.picture(study.catalog.image_ids[0]))
        assert study.catalog.sizes.tolist() == [[60, 100]] and photo[70:90, 5:25, 0].mean() > 230


def test_regions_on_the_stored_pixels_must_say_so(tmp_path, phone):
    stored = phone | {"width": 100, "height": 60, "regions": [{"box": CUP}]}
    with pytest.raises(AirError, match="EXIF tag turns it"):
        steps(stored, images=tmp_path)
    own = steps(stored | {"conventions": {"turn_photos": False}}, images=tmp_path)
    scenes = {"hall": next(iter(SCENES.values()))}
    gqa = air_eval.decompose(None, {"q": QUESTIONS["0123"] | {"imageId": "hall"}}, scenes, images=tmp_path)
    assert all(study.picture("hall").size == (100, 60) for study in (own, gqa))


def test_a_photo_is_never_taken_for_another(tmp_path, phone):
    with pytest.raises(AirError, match="not in"):
        steps(phone | {"image": "2025/hall.jpg"}, images=tmp_path)
    with pytest.raises(AirError, match="are both"):
        steps(phone, phone | {"question_id": "r", "image": "2026/hall.jpg"}, images=tmp_path)
    (tmp_path / "photos/2025").mkdir()
    Image.new("RGB", (9, 9)).save(tmp_path / "photos/2025/hall.jpg")
    with pytest.raises(AirError, match="could both be"):
        steps(phone, images=tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    {
        "ids.txt": "\ufeff007\r\n\r\n",
        "ids.csv": "kind,question_id\nx,007\n",
        "column.csv": 'question_id\n"007"\n',
        "ids.json": '["007"]',
        "keys.json": '{"007": {"answer": "yes"}}',
        "ids.jsonl": '{"question_id": "007", "answer": "yes"}\n',
    }.items(),
)
def test_only_and_exclude(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    kept, rest = steps(*RECORDS, only=tmp_path / name), steps(*RECORDS, exclude=tmp_path / name)
    assert (kept.catalog.ids, rest.catalog.ids) == (["007"], ["7"])
    assert kept.manifest.summary.left_out == {"not among the ids to keep": 1}


def test_ids_that_are_no_questions(caplog):
    def gqa(**subset):
        return air_eval.decompose(
            None, deepcopy(QUESTIONS), SCENES, cooccurrence=SCENES, **subset
        ).catalog.ids

    assert gqa(only=["0123", "nope"]) == ["0123"] and "1 of its ids are no question's: 'nope'" in caplog.text
    assert gqa(exclude=[77]) == [i for i in QUESTIONS if i != "77"]
    with pytest.raises(AirError, match="none of its ids"):
        gqa(exclude=["nope"])
    with pytest.raises(AirError, match="leading zeros were lost: 7 may be question '007'"):
        steps(RECORDS[0], exclude=[7])


def test_the_command_speaks_of_its_options(tmp_path):
    FORMS["plain.jsonl"](path := tmp_path / "steps.jsonl")
    assert (
        "--steps alone" in air("decompose", tmp_path / "s", "--steps", path, "--protocol", "released").stderr
    )
    assert "needs --scene-graphs" in air("decompose", tmp_path / "s", "--questions", path).stderr
    assert "--steps is given 2 times" in air("decompose", tmp_path / "s", *["--steps", path] * 2).stderr
    printed = air("decompose", tmp_path / "s", "--steps", path).stdout
    assert "evidence" in printed and "stand-in" not in printed and "select" not in printed


def table(tmp_path, header, *rows):
    (tmp_path / "boxes.csv").write_text("\n".join([f"question_id,image,width,height,{header}", *rows]))
    return air_eval.decompose(None, steps=tmp_path / "boxes.csv")


@pytest.mark.parametrize(
    ("answers", "accepted"),
    [
        ([True, False], [("yes", "true"), ("no", "false")]),
        ([2, None], [("2",), ()]),
        ([["cake", "pie"], ["it's"]], [("cake", "pie"), ("it's",)]),
        (["2.0", "none"], [("2.0",), ("none",)]),
    ],
)
def test_answers_keep_their_meaning_in_a_table(tmp_path, answers, accepted):
    corners = dict(zip(["x1", "y1", "x2", "y2"], CUP))
    frame = pd.DataFrame({"question_id": ["a", "b"], "answer": answers} | ABOUT | corners)
    frame.to_csv(tmp_path / "pandas.csv")
    frame.to_csv(tmp_path / "r.csv", na_rep="NA")
    frame.to_parquet(tmp_path / "flat.parquet")
    frame.to_json(tmp_path / "columns.json")
    for given in (frame, *sorted(tmp_path.iterdir())):
        study = air_eval.decompose(None, steps=given)
        assert study.catalog.accepted == accepted and study.regions("a")[0].tolist() == [CUP]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("step,x0,y0,x1,y1", ["q,a,99,99,1,1,2,30,40", "q,,,,,5,5,9,9"], "line 3: `step` is blank"),
        ("operation,x0,y0,x1,y1", ["q,a,99,99,find,1,2,30,40", "q,,,,,5,5,9,9"], "`operation` is blank"),
        ("words,x0,y0,x1,y1", ["q,a,99,99,cup,1,2,30,40", "q,,,,,5,5,9,9"], "`words` is blank"),
        ("x0,y0,x1,y1", ["q,a,200,300,10,20,210,320"], "are the boxes'"),
        ("x0,y0,x1,y1", ["1.23457E+11,a,99,99,1,2,30,40"], "rounded the id"),
        ("x0,y0,x1,y1", ["q,a,99,99,1,,30,40"], "a corner of its box is blank"),
        ("answer,x0,y0,x1,y1", ["q,a,99,99,['a' 'b'],1,2,30,40"], "no list of answers"),
    ],
)
def test_a_table_that_is_unclear(tmp_path, header, rows, message):
    with pytest.raises(AirError, match=message):
        table(tmp_path, header, *rows)


def test_scores_do_not_outlive_a_change_of_image(tmp_path):
    def on(*images):
        return [RECORDS[1] | {"question_id": i, "image": image} for i, image in enumerate(images)]

    air_eval.score(air_eval.decompose(tmp_path, steps=on("a", "b")), {"0": np.eye(2)})
    with pytest.raises(AirError, match="different decomposition"):
        air_eval.decompose(tmp_path, steps=on("b", "a"))


def test_a_size_is_checked_against_the_photo_whenever_that_is_known(tmp_path, phone, caplog):
    Image.new("RGB", (60, 100)).save(tmp_path / "kitchen.jpg")
    with pytest.raises(AirError, match="Swap `width` and `height`"):
        steps(RECORDS[1], images=tmp_path)
    steps(RECORDS[1] | {"height": 100}, images=tmp_path)
    assert "is 60×100 and not 100×100" in caplog.text
    unturned = steps(phone | {"width": 50, "height": 30, "regions": [{"box": [1, 2, 9, 9]}]})
    with pytest.raises(AirError, match="EXIF tag turns it"):
        air_eval.open_study(unturned, images=tmp_path).photo("hall")


def test_a_generator_may_fill_one_array_again_and_again():
    def records(mask=np.zeros((60, 100))):  # noqa: B008
        for rows in (10, 20):
            mask[:rows, :10] = 1
            yield {"question_id": rows, **ABOUT, "regions": [{"mask": mask}]}

    study = air_eval.decompose(None, steps=records())
    assert [study.shapes(i)[0].areas.item() for i in ("10", "20")] == [100, 200]


def test_a_contour_of_opencvs_is_a_polygon():
    points = np.int32([[10, 10], [50, 12], [30, 40]])
    studies = [steps(RECORDS[1] | {"regions": [{"polygon": own}]}) for own in (points, points[:, None])]
    assert studies[0].manifest.digest == studies[1].manifest.digest


@pytest.mark.parametrize("name", ["ids.csv", "ids.json"])
def test_a_series_of_ids_as_pandas_saves_it_is_asked_about(tmp_path, name):
    ids = pd.Series(["7"])
    ids.to_json(tmp_path / name) if name.endswith("json") else ids.to_csv(tmp_path / name, index=False)
    with pytest.raises(AirError, match="may be"):
        steps(*RECORDS, RECORDS[1] | {"question_id": 0}, exclude=tmp_path / name)


def test_a_stores_boxes_must_lie_on_the_photo_as_the_regions_do(tmp_path, phone):
    image = air_eval.ImageFeatures("hall", np.ones((2, 3)), np.float32([[0, 0, 1, 1], [0, 0.7, 0.4, 0.9]]))
    study = steps(phone, images=tmp_path)
    for turned in ("yes", "no"):
        air_eval.write_features(tmp_path / f"{turned}.safetensors", [image], settings={"turned": turned})
    assert air_eval.score(study, {"q": [0, 1]}, boxes=tmp_path / "yes.safetensors").scores["air_e"][0] > 2
    with pytest.raises(AirError, match="was made from the photos as stored"):
        air_eval.score(study, {"q": [0, 1]}, boxes=tmp_path / "no.safetensors", name="other")


@pytest.mark.parametrize(("name", "form"), [("steps.jsonl", "{}"), ("steps.json", "[{}]")])
def test_a_key_that_is_given_twice(tmp_path, name, form):
    text = json.dumps(RECORDS[1]).replace('"box"', '"box": [1, 2, 3, 4], "box"')
    (tmp_path / name).write_text(form.format(text))
    with pytest.raises(AirError, match="`box` is given twice"):
        air_eval.decompose(None, steps=tmp_path / name)


def test_a_folder_without_photos_is_named(tmp_path):
    with pytest.raises(AirError, match="holds no photos"):
        air_eval.show(steps(*RECORDS), "7", images=tmp_path)
