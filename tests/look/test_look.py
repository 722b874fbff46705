import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import looking
from air_eval.errors import AirError
from tests.core.dense import standardise, stretch
from tests.look.simulated import looked

pytest.importorskip("transformers")

from air_eval.vlm import loading
from air_eval.vlm.watch import watch
from tests.pretrained import tiny

QUESTION = "What color is the cup?"
PIXELS = np.random.default_rng(0).integers(0, 256, (60, 100, 3), dtype=np.uint8)
BOXES = [(10, 5, 42, 31), (0, 40, 100, 60), (99, 0, 100, 1)]


@pytest.fixture(scope="module")
def model():
    return air_eval.adapt(*tiny.build("idefics3-tiles"))


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "tuned"
    for part in tiny.build("idefics3-tiles"):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("My cup.png")
    return "My cup.png"


def air(*arguments):
    return CliRunner().invoke(app, ["look", *map(str, arguments)], catch_exceptions=False).stdout


def written():
    return sorted(path.name for path in Path().iterdir())


def dense_scores(picture):
    return [standardise(picture)[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in BOXES]


@pytest.mark.parametrize("family", ["idefics3-tiles", "blip", "qwen2-vl"])
def test_boxes_score_as_they_do_pixel_by_pixel(family, photo):
    adapter = air_eval.adapt(*tiny.build(family))
    result = air_eval.look(photo, QUESTION, model=adapter, boxes=BOXES, max_tokens=5)
    watched = watch(adapter, Image.fromarray(PIXELS), QUESTION, max_tokens=5)
    assert result.answer == watched.reply.text.strip() and result.question.words == QUESTION[:-1].split()
    scores = result.scores.groupby("part")
    for part, grids in {
        "whole": [watched.whole],
        "question": watched.question.maps,
        "reply": watched.reply.maps,
    }.items():
        expected = np.transpose([dense_scores(stretch(grid, 100, 60)) for grid in grids])
        assert scores.get_group(part)["air_e"].tolist() == pytest.approx(expected.ravel(), abs=1e-5)
    assert scores.get_group("reply")["word"].tolist() == watched.reply.words * 3
    y, x = np.meshgrid(*((np.arange(side) + 0.5) / side - 0.5 for side in (60, 100)), indexing="ij")
    blob = np.exp(-(x**2 + y**2) / (2 * 0.25**2))
    assert scores.get_group("center")["air_e"].tolist() == pytest.approx(dense_scores(blob))
    assert ("does not look again" in result.view.caveat) == (family == "blip")
    assert written() == [photo] and result.paths == []


def test_boxes_are_on_the_photo_as_a_viewer_shows_it_at_its_full_size(model, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    upright, turned = (
        air_eval.look(one, QUESTION, model=model, boxes=BOXES) for one in (PIXELS, tmp_path / "turned.png")
    )
    assert upright.scores.equals(turned.scores)
    monkeypatch.setattr(looking, "LONGEST_SIDE", 50)
    scaled = air_eval.look(PIXELS, QUESTION, model=model, boxes=np.add(BOXES, 0.3))
    assert scaled.view.photo.size == (50, 30)
    assert scaled.view.maps[0].scores == pytest.approx(dense_scores(stretch(scaled.whole, 100, 60)), abs=1e-5)


def test_the_lens_is_offered_and_said(model):
    result = air_eval.look(PIXELS, QUESTION, model=model, method="lens", max_tokens=3)
    assert "method lens" in result.view.signature and "resembles" in result.view.caveat


def test_without_a_question_it_describes(model, monkeypatch):
    monkeypatch.setattr(looking, "DESCRIPTION_TOKENS", 4)
    result = air_eval.look(PIXELS, " ", model=model, boxes=BOXES[0])
    assert result.question is None and 0 < len(result.reply.words) <= 4
    assert set(result.scores["part"]) == {"center", "whole", "reply"} and "instruction" not in result.settings
    with pytest.raises(AirError, match="question"):
        air_eval.look(PIXELS, model=air_eval.adapt(*tiny.build("blip")))


@pytest.mark.parametrize(
    ("name", "given", "used"),
    [
        (looking.DEFAULT_MODEL, None, 512),
        (looking.DEFAULT_MODEL, 1024, 1024),
        ("Salesforce/blip", None, None),
    ],
)
def test_only_smolvlm_gets_a_resolution_of_ours(name, given, used, model, monkeypatch):
    asked = []
    monkeypatch.setattr(loading, "load_pretrained", lambda _, **options: asked.append(options) or model)
    air_eval.look(PIXELS, QUESTION, model=name, resolution=given, max_tokens=1)
    assert [options.get("resolution") for options in asked] == [used]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["gone.png"], "gone.png: no such file"),
        (["taken.html"], "cannot be read as a photo"),
        (["My cup.png", "--box", "0,0,101,60"], "100 wide and 60 high"),
        (["My cup.png", "--box", "-1,0,9,9"], "100 wide and 60 high"),
        (["My cup.png", "--box", "5,5,5,9"], "must cover some pixels"),
        (["My cup.png", "--box", "50,40,20,10"], "not a width and height"),
        (["My cup.png", "--box", "0.1,0.1,0.9,0.8"], "within 0–1"),
        (["My cup.png", "--box", "0,0,nan,9"], "NaN"),
        (["My cup.png", "--box", "1,2,3"], "four numbers"),
        (["My cup.png", "--method", "best"], "no method 'best'"),
        (["My cup.png", "--out", "a.gif"], "must end in"),
        (["My cup.png", "--out", "taken.png"], "taken.html: exists already"),
        (["My cup.png", "--out", "taken.html/deep/a.png"], "no folder that can be written"),
        (["My cup.png", "--out", "My cup.png", "--replace"], "is the photo itself"),
        (["My cup.png", "--out", "My cup.html", "--replace"], "is the photo itself"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_mistakes_are_refused_before_the_model_loads(arguments, said, photo, tmp_path, monkeypatch):
    (tmp_path / "taken.html").write_text("mine")
    monkeypatch.setattr(loading, "as_adapter", None)
    with pytest.raises(AirError, match=said):
        air(*arguments)
    assert written() == [photo, "taken.html"]


def test_a_mistake_is_told_without_waiting_for_torch(photo):
    code = "import sys; sys.modules['torch'] = None; from air_cli.main import run; run()"
    done = subprocess.run([sys.executable, "-c", code, "look", photo, "--out", "a.gif"], capture_output=True)
    assert done.stderr.decode().startswith("error: a.gif: --out must end in") and done.returncode == 1


@pytest.mark.parametrize(
    "boxes", ["0,0,9,9", [(0, 0, 9, 9), (1, 2)], [1, 2, 3, 4, 5, 6, 7, 8], [[[0, 0, 9, 9]]]]
)
def test_boxes_of_another_form_are_refused(boxes, model):
    with pytest.raises(AirError, match="four numbers"):
        air_eval.look(PIXELS, QUESTION, model=model, boxes=boxes)


def test_another_look_gets_another_name_unless_it_is_to_replace(photo, tmp_path):
    def save(question, reply, **options):
        result = looked(question, reply)
        result.source = tmp_path / photo
        return [path.name for path in result.save(**options)]

    assert save("Who?", "Me") == ["my-cup-who.png", "my-cup-who.html"]
    first = (tmp_path / "my-cup-who.html").read_bytes()
    assert save("Who?", "You") == ["my-cup-who-2.png", "my-cup-who-2.html"]
    assert save(None, "A")[0] == "my-cup-description.png"
    assert (tmp_path / "my-cup-who.html").read_bytes() == first
    assert save("Who?", "You", replace=True)[1] == "my-cup-who.html"
    assert (
        (tmp_path / "my-cup-who.html").read_bytes() == (tmp_path / "my-cup-who-2.html").read_bytes() != first
    )
    assert save("Who?", "Me", out="new/v1.2.PDF") == ["v1.2.PDF", "v1.2.html"]
    assert (tmp_path / "new/v1.2.PDF").read_bytes().startswith(b"%PDF")
    assert (tmp_path / save("Who?", "Me", out="a.jpg")[0]).read_bytes().startswith(b"\xff\xd8")


def test_the_files_hold_no_metadata_and_no_paths(model_folder, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[315] = "SECRET"
    Image.fromarray(PIXELS).save(tmp_path / "SECRET.jpg", exif=exif, comment="SECRET", xmp=b"SECRET")
    monkeypatch.chdir(model_folder.parents[1])
    relative = f"{model_folder.parent.name}/tuned"
    result = air_eval.look(tmp_path / "SECRET.jpg", QUESTION, model=relative, out=tmp_path / "a.html")
    figure, page = (path.read_bytes() for path in result.paths)
    embedded = [base64.b64decode(text) for text in re.findall(rb"base64,([\w+/=]+)", page)]
    assert len(embedded) == 2 and b"tuned, method" in page and b"http" not in page
    for content in (figure, page, *embedded):
        assert not re.search(rb"SECRET|private|pytest", content)


def test_the_command_prints_the_answer_and_the_scores(photo, model_folder):
    arguments = photo, QUESTION, "--model", model_folder, "--max-tokens", 3, "--box", "10,5,42,31"
    expected = air_eval.look(photo, QUESTION, model=model_folder, max_tokens=3, boxes=BOXES[0])
    cup = expected.scores.query("part == 'question' and word == 'cup'")["air_e"].item()
    lines = air(*arguments).splitlines()
    assert lines[0] == expected.answer and "--max-tokens" in lines[1]
    assert ["cup", "question", f"{cup:.3f}"] in [line.split() for line in lines]
    assert lines[-1].startswith("Open my-cup-what-color-is-the-cup.html")
    printed = json.loads(air(*arguments, "--json", "--out", "b.svg"))
    assert (printed["answer"], printed["size"], printed["files"]) == (
        expected.answer,
        [100, 60],
        ["b.svg", "b.html"],
    )
    assert printed["words"][4]["word"] == "cup" and printed["words"][4]["air_e"] == pytest.approx([cup])
    assert len(written()) == 5
