import json

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError
from air_eval.reporting.overlay import REGION_COLOUR


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


def test_scores_and_regions_are_the_studys(paper_study, tmp_path):
    shown = air_eval.show(
        paper_study, "001", out=tmp_path / "figure.pdf", sources=["A-x", "oracle", "center"]
    )
    assert shown.steps["operation"].tolist() == ["select", "relate", "verify"]
    assert shown.steps["regions"][0] == [[40, 40, 120, 100]]
    expected = paper_study.scores("A-x").query("question_id == '001'")["air_e"]
    np.testing.assert_allclose(shown.scores.query("source == 'A-x'")["air_e"], expected)
    assert shown.paths[0].read_bytes().startswith(b"%PDF")
    assert len(shown.figure.axes) == 3 * 4
    assert not any("no map" in text.get_text() for text in shown.figure.texts)


def test_regions_and_heat_line_up_with_a_photo_of_another_shape(photo_study, tmp_path):
    shown = air_eval.show(photo_study, "000", sources=["cup"], out=tmp_path / "figure.png")
    pixels = np.asarray(Image.open(shown.paths[0]).convert("RGB")).astype(int)

    def tile(number):
        x0, y0, x1, y1 = shown.figure.axes[number].get_position().extents * np.tile(pixels.shape[1::-1], 2)
        return pixels[len(pixels) - int(y1) + 1 : len(pixels) - int(y0) - 1, int(x0) + 2 : int(x1) - 1]

    plain, heated = tile(0), tile(2)
    outline = extent(np.abs(plain - np.multiply(to_rgb(REGION_COLOUR), 255)).max(axis=2) < 40)
    cup = extent((plain[..., 0] > 200) & (plain[..., 1] < 60))
    hot = extent((heated[: len(heated) * 2 // 3, :, 0] > 200) & (heated[: len(heated) * 2 // 3, :, 1] > 120))
    np.testing.assert_allclose(outline, np.array([40, 40, 120, 100]) * plain.shape[1] / 400, atol=4)
    np.testing.assert_allclose(cup, outline, atol=6)
    np.testing.assert_allclose(hot, outline, atol=6)


def test_an_unreadable_photo_gives_a_warning_and_a_plain_ground(photo_study, caplog):
    shown = air_eval.show(photo_study.path, "004", sources=["center"])
    assert "i1.png" in caplog.text
    assert shown.paths == [photo_study.path / "show" / "004.png"]
    assert shown.paths[0].exists()


def test_the_animation_has_a_picture_per_time_bin(paper_study, tmp_path):
    arguments = ["show", str(paper_study.path), "000", "--source", "H-Tot", "--out", str(tmp_path / "a.png")]
    result = CliRunner().invoke(app, [*arguments, "--animate", "--json"], catch_exceptions=False)
    assert Image.open(json.loads(result.stdout)["files"][1]).n_frames == 2
    assert "H-Tot (simulated)" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("question_id", "options", "message"),
    [
        ("0", {}, "no question '0'"),
        ("000", {"sources": ["B-x"]}, "B-x: no attention"),
        ("000", {"sources": ["A-x"], "animate": True}, "time bins"),
        ("000", {"out": "figure.txt"}, "must end in"),
    ],
)
def test_show_names_the_mistake(paper_study, question_id, options, message):
    with pytest.raises(AirError, match=message):
        air_eval.show(paper_study, question_id, **options)


def test_another_file_is_not_overwritten(paper_study, tmp_path):
    (out := tmp_path / "mine.png").write_text("mine")
    with pytest.raises(AirError, match="replace=True"):
        air_eval.show(paper_study, "003", sources=["A-x"], out=out)
    assert out.read_text() == "mine"
