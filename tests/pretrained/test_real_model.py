"""Salesforce/blip-vqa-base, from the hub, on a few real questions."""

import json

import pytest

from air_eval.attending import attend
from air_eval.formats.photos import read_photo
from air_eval.vlm.loading import load_pretrained
from air_eval.workflow.decompose import decompose
from air_eval.workflow.score import score

IMAGES = {"2315718", "2324014", "2320676"}


def test_blip_answers_as_it_does_alone_and_looks_at_the_regions(data, tmp_path):
    gqa = data / "gqa"
    everything = json.loads((gqa / "questions.json").read_bytes())
    questions = {
        key: one for key, one in everything.items() if one["imageId"] in IMAGES and one.get("question")
    }
    scenes = gqa / "scene_graphs.json"
    study = decompose(None, questions, scenes, cooccurrence=scenes, images=gqa / "images")
    adapter = load_pretrained("Salesforce/blip-vqa-base")
    result = attend(adapter, study, tmp_path / "blip.npz")
    score(study, result.path)
    assert (result.questions, result.accuracy) == (4, 0.5)
    assert study.scores("blip")["air_e"].mean() > 1.5

    # The shorter of a photo's two questions was padded.
    key = next(key for key, one in questions.items() if one["question"] == "What animal is it?")
    inputs = adapter.processor(read_photo(study.photo("2324014")), "What animal is it?", return_tensors="pt")
    alone = adapter.model.generate(**inputs.to(adapter.device), max_new_tokens=10)[0]
    answers = study.answers("blip").set_index("question_id")
    assert (
        answers.loc[key, "prediction"] == adapter.tokenizer.decode(alone, skip_special_tokens=True) == "bird"
    )
    assert answers.loc[key, "performance"] == pytest.approx(0.023, abs=0.002)
