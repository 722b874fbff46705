"""Each data set's real sample, through the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval.datasets.shapes.files import read_shapes

# The files, the number of questions, and the accuracy of "The" before each right answer.
SAMPLES = {
    "clevr": ({"questions": "clevr/questions.json", "scene-graphs": "clevr/scenes.json"}, 1688, 0),
    "shapes": ({"questions": "shapes/train.tiny"}, 64, 0),
    "coco": ({"questions": "coco/instances.json", "images": "coco/images"}, 36, None),
    "visual-cot": ({"questions": "visual_cot", "images": "visual_cot/images"}, 147, 1),
    "mm-gcot": ({"questions": "mm_gcot/questions.json", "images": "mm_gcot/images"}, 7, 0),
}


def air(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def decomposed(name, data, folder):
    options = [word for option, path in SAMPLES[name][0].items() for word in (f"--{option}", data / path)]
    air("decompose", folder, "--dataset", name, *options)
    return air_eval.open_study(folder)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_map_on_the_first_steps_regions_is_scored_and_answers_follow_the_rule(name, data, tmp_path):
    study = decomposed(name, data, tmp_path / "study")
    catalog, (_, count, accuracy) = study.catalog, SAMPLES[name]
    assert len(catalog.ids) == count
    graded = [row for row in range(count) if catalog.answers[row]][:7]
    maps = {
        catalog.ids[row]: study.shapes(catalog.ids[row])[0].paint(catalog.sizes[row])
        for row in graded or range(7)
    }
    np.savez(tmp_path / "aimed.npz", **{key: painted.astype(np.float32) for key, painted in maps.items()})
    said = {catalog.ids[row]: "The " * (at > 4) + catalog.answers[row] for at, row in enumerate(graded)}
    (tmp_path / "said.json").write_text(json.dumps(said))
    air(
        "score",
        tmp_path / "study",
        tmp_path / "aimed.npz",
        *(("--answers", tmp_path / "said.json") if said else ()),
    )

    scores = pd.read_parquet(tmp_path / "study/scores/aimed.parquet")
    shares = np.array([painted.mean() for painted in maps.values()])
    expected = np.sqrt((1 - shares) / shares)  # The ones of a standardised map of ones and zeros.
    assert scores.query("step == 0")["air_e"].dropna().tolist() == pytest.approx(expected, rel=1e-3)
    if said:
        correct = air_eval.open_study(tmp_path / "study").answers("aimed")["correct"]
        assert correct.tolist() == [1] * 5 + [accuracy] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_cocos_steps_have_the_masks_that_its_own_library_gives(data, tmp_path):
    study, coco = decomposed("coco", data, tmp_path), COCO(data / "coco/instances.json")
    words = study.steps.groupby("question_id", observed=True)["words"].apply(list)
    for image_id, annotations in coco.imgToAnns.items():
        names = [coco.cats[annotation["category_id"]]["name"] for annotation in annotations]
        assert words[str(image_id)] == sorted(set(names))
        for word, shapes in zip(words[str(image_id)], study.shapes(str(image_id)), strict=True):
            masks = np.array([coco.annToMask(a) for a, name in zip(annotations, names) if name == word])
            assert sorted(shapes.areas) == sorted(masks.sum((1, 2)))
            assert np.array_equal(shapes.paint(masks.shape[:0:-1]), masks.any(0))


def test_the_pictures_of_shapes_travel_with_the_study(data, tmp_path):
    decomposed("shapes", data, tmp_path / "study")
    photo = air_eval.open_study((tmp_path / "study").rename(tmp_path / "moved")).photo("train.tiny-17")
    assert np.array_equal(Image.open(photo), read_shapes(data / "shapes/train.tiny").images[17])
