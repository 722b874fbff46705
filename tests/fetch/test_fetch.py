import gzip
import io
import json
import random
import shlex
import zipfile

import pytest
from gdown.exceptions import FileURLRetrievalError
from typer.testing import CliRunner

from air_cli.main import app
from air_eval import open_study
from air_eval.datasets.air_d.download import AIR_D, fetch_air_d
from air_eval.datasets.gqa.download import fetch_gqa
from air_eval.datasets.shapes.download import SHAPES_FILES, fetch_shapes
from air_eval.downloads import transfer
from air_eval.errors import AirError
from tests.core import samples

QUESTIONS, SCENES, VAL = "questions1.2.zip", "sceneGraphs.zip", "val_balanced_questions.json"
TRAIN = "train_balanced_questions.json"
NOISE = random.Random(0).randbytes(1_500_000)
ASKED = {"01": {"imageId": "11"}, "1": {"imageId": "22", "padding": NOISE[:100_000].hex()}}
JPEG = b"\xff\xd8\xff photo"


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PUBLISHED = {
    QUESTIONS: zipped({"a.json": NOISE, VAL: json.dumps(ASKED), TRAIN: json.dumps(ASKED)}),
    SCENES: zipped({"val_sceneGraphs.json": NOISE}),
    "VG_100K/11.jpg": JPEG,
    "VG_100K_2/22.jpg": JPEG,
    "AiR-D.zip": zipped({"AiR-D/aggregated_maps/fixmaps/01.png": "map", "__MACOSX/AiR-D/._x": ""}),
    "air-fixations.zip": zipped(
        {"air-fixations/fix/01/AL.mat": "fixations", "air-fixations/consolidated_answers.json": "{}"}
    ),
}


@pytest.fixture(autouse=True)
def published(host):
    host.files.update(PUBLISHED)


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def visible(folder):
    return [name for name in listing(folder) if not name.startswith(".")]


def test_only_one_member_of_the_questions_is_transferred_and_only_once(host, tmp_path):
    fetch_gqa(tmp_path, mirror=host.url)
    assert listing(tmp_path) == [SCENES, VAL]
    assert json.loads((tmp_path / VAL).read_text()) == ASKED
    assert host.sent[QUESTIONS] < len(PUBLISHED[QUESTIONS]) / 8
    assert (tmp_path / SCENES).stat().st_mode == (tmp_path / VAL).stat().st_mode
    host.requests.clear()
    fetch_gqa(tmp_path, mirror=host.url)
    assert host.requests == []


def test_busy_hosts_and_dropped_connections_are_retried(host, tmp_path):
    host.faults[SCENES] += [503, "cut"]
    host.faults[QUESTIONS] += [503, None, "cut", 429]
    fetch_gqa(tmp_path, mirror=host.url)
    assert (tmp_path / SCENES).read_bytes() == PUBLISHED[SCENES]
    assert json.loads((tmp_path / VAL).read_text()) == ASKED


def test_a_later_run_resumes_a_file(host, tmp_path):
    host.faults[SCENES] += ["cut"] + [503] * (transfer.ATTEMPTS - 1)
    with pytest.raises(AirError, match="HTTP 503"):
        fetch_gqa(tmp_path, mirror=host.url)
    assert visible(tmp_path) == []
    fetch_gqa(tmp_path, mirror=host.url)
    assert any(name == SCENES and first for name, first in host.requests)
    assert (tmp_path / SCENES).read_bytes() == PUBLISHED[SCENES]


def test_a_later_run_fetches_only_the_members_that_are_not_whole(host, tmp_path):
    # A member takes two requests: for the zip's index, and for itself.
    host.faults[QUESTIONS] += [None, None, None, "cut", 403]
    with pytest.raises(AirError, match="HTTP 403"):
        fetch_gqa(tmp_path, splits=["val", "train"], mirror=host.url)
    assert visible(tmp_path) == [SCENES, VAL]
    host.requests.clear()
    fetch_gqa(tmp_path, splits=["val", "train"], mirror=host.url)
    assert len(host.requests) == 2
    assert json.loads((tmp_path / TRAIN).read_text()) == ASKED


def test_a_mirror_may_redirect(host, tmp_path):
    fetch_gqa(tmp_path, mirror=f"{host.url}/moved")
    assert json.loads((tmp_path / VAL).read_text()) == ASKED


def test_a_zip_that_the_host_lacks_is_named(host, tmp_path):
    del host.files[QUESTIONS]
    with pytest.raises(AirError, match=rf"{QUESTIONS} could not be fetched \(HTTP 404"):
        fetch_gqa(tmp_path, mirror=host.url)


@pytest.mark.parametrize("fault", [403, "no ranges"])
def test_a_refusal_says_what_to_save_where_and_that_file_is_used(host, tmp_path, fault):
    host.faults[QUESTIONS] += [fault]
    with pytest.raises(AirError) as refusal:
        fetch_gqa(tmp_path, mirror=host.url)
    assert f"download {host.url}/{QUESTIONS} by hand, save it as {tmp_path / QUESTIONS}" in str(refusal.value)
    (tmp_path / QUESTIONS).write_bytes(host.files.pop(QUESTIONS))
    fetch_gqa(tmp_path, splits=["val", "train"], mirror=host.url)
    assert listing(tmp_path) == [QUESTIONS, SCENES, TRAIN, VAL]


def test_a_damaged_member_is_not_kept(host, tmp_path):
    damaged = bytearray(PUBLISHED[QUESTIONS])
    damaged[-170_000] ^= 0xFF
    host.files[QUESTIONS] = bytes(damaged)
    with pytest.raises(AirError, match="damaged"):
        fetch_gqa(tmp_path, mirror=host.url)
    assert visible(tmp_path) == [SCENES]
    host.files[QUESTIONS] = PUBLISHED[QUESTIONS]
    fetch_gqa(tmp_path, mirror=host.url)
    assert json.loads((tmp_path / VAL).read_text()) == ASKED


def test_a_web_page_is_not_taken_for_the_file(host, tmp_path):
    host.files["AiR-D.zip"] = b"<!DOCTYPE html>Quota exceeded"
    with pytest.raises(AirError, match="web page"):
        fetch_air_d(tmp_path, mirror=host.url)
    assert not list(tmp_path.glob("AiR-D*"))
    assert (tmp_path / "air-fixations/consolidated_answers.json").exists()


def test_drive_refusals_name_both_files(tmp_path, monkeypatch):
    def over_quota(*args, **options):
        raise FileURLRetrievalError("Too many users have\n\tviewed this file")

    monkeypatch.setattr(transfer.gdown, "download", over_quota)
    with pytest.raises(AirError) as refusal:
        fetch_air_d(tmp_path)
    for name, (drive_id, _) in AIR_D.items():
        assert f"{drive_id} by hand, save it as {tmp_path / name}.zip" in str(refusal.value)


def test_air_d_is_unpacked_and_its_images_alone_are_fetched(host, tmp_path):
    assert fetch_air_d(tmp_path, mirror=host.url).commands == [
        f"air fetch gqa {tmp_path} --mirror {host.url}"
    ]
    fetch_gqa(tmp_path, images="air-d", mirror=host.url)
    assert [name for name in listing(tmp_path) if "/" in name] == [
        "AiR-D/aggregated_maps/fixmaps/01.png",
        "air-fixations/consolidated_answers.json",
        "air-fixations/fix/01/AL.mat",
        "images/11.jpg",
    ]


@pytest.mark.parametrize("images", ["all", "11,22", ["11", "22.jpg"], "ids.txt"])
def test_images_come_from_either_half_of_visual_genome(host, tmp_path, monkeypatch, images):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf11\r\n\r\n22\r\n11\r\n")
    host.faults["VG_100K/11.jpg"] += [503]
    fetch_gqa(tmp_path, images=images, mirror=host.url)
    assert listing(tmp_path / "images") == ["11.jpg", "22.jpg"]


def test_a_missing_image_is_named_after_the_others_are_fetched(host, tmp_path):
    with pytest.raises(AirError, match="lacks 1 of the 2 images: '33'"):
        fetch_gqa(tmp_path, images="33,22", mirror=host.url)
    assert listing(tmp_path / "images") == ["22.jpg"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": ["../11"]}, "not the id"),
        ({"images": "air-d"}, "first"),
        ({"splits": ["test"]}, "no scene"),
    ],
)
def test_a_mistake_is_found_before_any_transfer(host, tmp_path, options, message):
    with pytest.raises(AirError, match=message):
        fetch_gqa(tmp_path, mirror=host.url, **options)
    assert host.requests == []


def test_nothing_is_unpacked_outside_the_folder(host, tmp_path):
    host.files["AiR-D.zip"] = zipped({"AiR-D/aggregated_maps/a.png": "", "../../../outside.txt": ""})
    with pytest.raises(AirError, match="leads out"):
        fetch_air_d(tmp_path / "data", mirror=host.url)
    assert visible(tmp_path / "data") == ["AiR-D.zip"] and not list(tmp_path.rglob("outside.txt"))


def test_a_users_folder_is_not_replaced(host, tmp_path):
    (tmp_path / "AiR-D").mkdir()
    (tmp_path / "AiR-D/notes.txt").write_text("mine")
    with pytest.raises(AirError, match="in the way"):
        fetch_air_d(tmp_path, mirror=host.url)
    assert visible(tmp_path) == ["AiR-D/notes.txt"]


def test_two_fetches_do_not_share_a_partial_file(host, tmp_path):
    with transfer.staging(tmp_path, "gqa"), pytest.raises(AirError, match="another"):
        fetch_gqa(tmp_path, mirror=host.url)


def test_shapes(host, tmp_path):
    host.files.update({name: b"\x93NUMPY" + name.encode() for name in SHAPES_FILES})
    fetch_shapes(tmp_path, mirror=host.url)
    assert len(listing(tmp_path)) == 24
    assert all((tmp_path / name).read_bytes() == host.files[name] for name in SHAPES_FILES)


def test_the_printed_command_for_train_takes_the_train_scenes(host, tmp_path, monkeypatch):
    scenes = {"val_sceneGraphs.json": "{}", "train_sceneGraphs.json": json.dumps(samples.SCENES)}
    host.files[SCENES] = zipped(scenes)
    host.files[QUESTIONS] = zipped({TRAIN: json.dumps(samples.QUESTIONS)})
    monkeypatch.chdir(tmp_path)
    (command,) = fetch_gqa("data", splits=["train"], mirror=host.url).commands
    CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert open_study("study").catalog.ids == list(samples.QUESTIONS)


def test_the_printed_commands_lead_to_the_papers_human_rows(host, data, tmp_path, monkeypatch):
    maps = {f"AiR-D/{p.relative_to(data / 'air_d')}": p.read_bytes() for p in (data / "air_d").rglob("*.png")}
    ids = sorted({name[:-4].rpartition("/")[2] for name in maps})
    questions = json.loads((data / "gqa/questions.json").read_text())
    # The maps and questions are real; the accuracies are made up.
    answers = json.dumps({"accuracy": {key: n % 10 / 10 for n, key in enumerate(ids)}})
    scenes = {
        "val_sceneGraphs.json": (data / "gqa/scene_graphs.json").read_bytes(),
        "train_sceneGraphs.json": gzip.decompress((data / "gqa/val_scene_graphs.json.gz").read_bytes()),
    }
    host.files[SCENES] = zipped(scenes, zipfile.ZIP_STORED)
    host.files[QUESTIONS] = zipped({VAL: json.dumps({key: questions[key] for key in ids})})
    host.files["AiR-D.zip"] = zipped(maps)
    host.files["air-fixations.zip"] = zipped(
        {"air-fixations/fix/1/AL.mat": "", "air-fixations/consolidated_answers.json": answers}
    )
    monkeypatch.chdir(tmp_path)

    def air(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "air fetch air-d 'my data'" in air("fetch", "gqa", "my data", "--mirror", host.url)
    commands = json.loads(air("fetch", "air-d", "my data", "--mirror", host.url, "--json"))["next"]
    assert [command.split()[1] for command in commands] == ["decompose", "score", "correlate", "report"]
    for command in commands:
        air(*shlex.split(command)[1:])
    study = open_study("study")
    means = {name: round(float(study.scores(name)["air_e"].mean()), 3) for name in study.sources}
    assert means == {"H-Tot": 3.434, "H-Cor": 3.171, "H-Inc": 1.704}
    assert [source.all_were_right for source in study.sources.values()] == [None, True, False]
    assert len(study.answers("H-Tot")) == len(ids)
    assert "H-Inc" in (tmp_path / "study/report/tables/table-1.md").read_text()
