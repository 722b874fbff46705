"""What the explorer's page holds, read without a browser."""

import base64
import json
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from air_eval import AirError, SourceInfo
from air_eval.reporting.packing import packed_labels, packed_scores
from air_eval.workflow.loading import load_all, load_index
from air_eval.workflow.page import report_page


def page_of(study, questions=None, sources=slice(None)):
    """The page without tables and figures, which are most of a report's time."""
    index, sections = load_index(study), {"results": {}, "breakdowns": {}, "sources": {}}
    nothing = {"findings": [], "warnings": [], "sections": sections, "further": [], "figures": {"": []}}
    return report_page(study, index, load_all(study, index)[sources], questions=questions, seed=0, **nothing)


def unpacked(node):
    if isinstance(node, list):
        return list(map(unpacked, node))
    if not isinstance(node, dict):
        return node
    if "packed" not in node:
        return {key: unpacked(value) for key, value in node.items()}
    content = zlib.decompress(base64.b64decode(node["deflated"]))
    if "width" not in node:
        return json.loads(content) if node["packed"] == "json" else content
    values = 256 ** np.arange(node["width"]) @ np.frombuffer(content, np.uint8).reshape(node["width"], -1)
    return np.where(values, values + node["below"], np.nan) if "below" in node else values


def data_of(page):
    return unpacked(json.loads(page.partition(b'id="data">')[2].partition(b"</script>")[0]))


def pictured(page):
    return [question for question, _ in data_of(page)["pictures"]]


def test_scores_are_rounded_once_as_python_prints_them():
    rng = np.random.default_rng(0)
    ties = np.arange(-2000, 2000) / 200
    values = np.concatenate([ties, ties - 4e-5, rng.normal(size=999) * 10.0 ** rng.integers(4, size=999)])
    found = unpacked(packed_scores(np.append(values, np.nan)))
    assert [f"{own / 100:z.2f}" for own in found] == [*(f"{value:z.2f}" for value in values), "nan"]


def test_a_label_is_made_of_its_own_rows_values():
    rng = np.random.default_rng(0)
    names, numbers = pd.Series(rng.choice(["a", "b", "注"], 900)), rng.choice([*range(200), np.nan], 900)
    found = unpacked(packed_labels("{} {}".format, names, numbers))
    assert [found["labels"][code] for code in found["codes"]] == list(map("{} {}".format, names, numbers))


@pytest.fixture(scope="module")
def study(new_study, add_source, tmp_path_factory):
    """Questions 15 to 17 and 42 to 44 have a photo."""
    folder = tmp_path_factory.mktemp("photos")
    for image in (5, 14):
        Image.effect_noise((400, 200), 60).save(folder / f"i{image}.png")
    study = new_study(images=folder)
    add_source(study, "A", frames=[3], info=SourceInfo(frame_kind="layer"))
    return study


def test_pictures_go_to_questions_with_photos_and_then_to_the_extremes(study):
    chosen = pictured(page_of(study, 12))
    means = study.scores("A").groupby("question")["air_e"].mean().drop(chosen[:6])
    assert (len(set(chosen)), sorted(chosen[:6])) == (12, [15, 16, 17, 42, 43, 44])
    assert chosen[6:8] == [means.idxmin(), means.idxmax()]


@pytest.mark.parametrize(
    ("bounds", "count"),
    [
        ({"reporting.gallery.MOST_BYTES": 20_000}, 1),
        ({"workflow.pictures.MOST_CELLS": 150_000}, 50),
        ({"workflow.pictures.CELLS_OF_MANY": 90_000, "workflow.pictures.MANY_QUESTIONS": 59}, 30),
    ],
)
def test_pictures_are_bounded_unless_a_number_is_asked_for(study, monkeypatch, bounds, count):
    """A question has four small maps and a centre of 32×32, and a photo of noise takes over 20 kB."""
    for bound, value in bounds.items():
        monkeypatch.setattr(f"air_eval.{bound}", value)
    page = page_of(study)
    assert len(pictured(page)) == count and len(data_of(page)["questions"]["ids"]) == 60
    assert len(pictured(page_of(study, 55))) == 55


def test_the_heading_counts_only_the_sources_of_the_report(paper_study):
    assert "images · 2 sources" in page_of(paper_study, 0, slice(2)).decode()


def test_a_negative_number_of_pictures_is_refused(study):
    assert pictured(page_of(study, 0)) == []
    with pytest.raises(AirError, match="0 or more"):
        page_of(study, -1)


def test_too_many_scores_of_frames_are_held_only_beside_pictures(study, monkeypatch):
    monkeypatch.setattr("air_eval.workflow.listing.MOST_FRAME_SCORES", 100)
    page = page_of(study, 7)
    frames, chosen = data_of(page)["sources"][0]["frames"], sorted(pictured(page))
    own = study.frame_scores("A").query("question in @chosen").sort_values(["row", "frame"])
    assert frames["questions"].tolist() == chosen
    np.testing.assert_allclose(frames["scores"] / 100, own["air_e"], atol=0.005)
