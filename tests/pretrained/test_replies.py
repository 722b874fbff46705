"""Answers and probabilities of a model whose every next word is set by hand."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from tokenizers import decoders

from air_eval.attending import attend
from air_eval.errors import AirError
from air_eval.vlm.causal import causal_check
from air_eval.vlm.loading import adapt
from air_eval.workflow.score import score
from tests.pretrained import tiny
from tests.pretrained.test_attend import air
from tests.pretrained.test_reading import PHOTO

STOP, SPACE, NEWLINE = "</s>", "▁", "↵"
ELEVEN = ["is", "the", "a", "of", "to", "on", "left", "right", "what", "which", "color"]


@torch.no_grad()
def speaker(follows):
    """A real LLaVA in which `follows[word]` has the next words' probabilities. Its prompt ends in ":"."""
    model, processor = tiny.build("llava-crop")
    tokenizer = processor.tokenizer
    tokenizer.add_tokens([SPACE, NEWLINE, f".{NEWLINE}", "RED", "<think>", "</think>"])
    blanks = [decoders.Replace(SPACE, " "), decoders.Replace(NEWLINE, "\n")]
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([*blanks, decoders.WordPiece()])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    language, number = model.get_decoder(), tokenizer.convert_tokens_to_ids
    for layer in language.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    language.norm.weight.fill_(32**-0.5)
    # A word's embedding picks its column of log-probabilities. After any other word, the model stops.
    language.embed_tokens.weight.copy_(10 * torch.eye(32)[0])
    model.lm_head.weight = torch.nn.Parameter(torch.full_like(model.lm_head.weight, -40))
    model.lm_head.weight[number(STOP), 0] = 0
    for column, (word, chances) in enumerate(follows.items(), 1):
        language.embed_tokens.weight[number(word)] = 10 * torch.eye(32)[column]
        for following, chance in chances.items():
            model.lm_head.weight[number(following), column] = np.log(chance)
    model.config.tie_word_embeddings = False
    return adapt(model, processor)


def saying(*words):
    return {word: {following: 1} for word, following in pairwise([":", *words])}


def ask(adapter, right="red"):
    image = adapter.encode(PHOTO)
    (reading,) = adapter.read(image, ["What color is the cup?"], [right], ["gradient"])
    assert adapter.probability(image, "What color is the cup?", right) == pytest.approx(
        reading.probability, nan_ok=True
    )
    return reading


@pytest.mark.parametrize(
    "words",
    [
        ["red"],
        ["Red", "."],
        ["RED"],
        ["Red", SPACE],
        ["Red", ".", NEWLINE],
        ["Red", f".{NEWLINE}"],
        [NEWLINE, "Red"],
        ["Red", "<end_of_utterance>"],
        ["<think>", NEWLINE, "</think>", SPACE, "Red"],
    ],
)
def test_a_right_answers_own_tokens_count_once(words):
    # Well under 1, so that counting twice could not hide behind the clipping.
    reading = ask(speaker(saying(*words) | {":": {words[0]: 0.4, "dog": 0.3, "cup": 0.3}}))
    assert (reading.answer, reading.probability) == ("red", pytest.approx(0.4, abs=1e-4))


@pytest.mark.parametrize(("right", "expected"), [("red", 0.5 + 0.1), ("blue", 0.4), ("dog", 0)])
def test_a_space_before_the_stop_counts_whichever_answer_is_greedy(right, expected):
    spaced = {word: {SPACE: 0.9, STOP: 0.1} for word in ("Red", "red", "Blue")}
    reading = ask(speaker({":": {"Red": 0.5, "Blue": 0.4, "red": 0.1}, **spaced}), right)
    assert (reading.answer, reading.probability) == ("red", pytest.approx(expected, abs=1e-4))


def test_the_causal_check_counts_them_on_every_version_of_the_photo(study):
    adapter = speaker({":": {"RED": 0.7, "Blue": 0.3}, "RED": {SPACE: 1}})
    steps = causal_check(adapter, study, limit=2).steps
    np.testing.assert_allclose(steps[["intact", "regions_hidden", "elsewhere_hidden"]], 0.7, atol=1e-4)


def test_the_intact_spelling_still_counts_once_hiding_has_changed_the_answer(study):
    adapter = speaker({":": {"RED": 0.6, "Blue": 0.4}})
    read = adapter.read_all

    def read_and_change_mind(*arguments):
        readings = read(*arguments)
        adapter.model.lm_head = speaker({":": {"RED": 0.4, "Blue": 0.6}}).model.lm_head
        return readings

    adapter.read_all = read_and_change_mind
    step = causal_check(adapter, study, limit=1).steps.iloc[0]
    assert (step["intact"], step["regions_hidden"]) == pytest.approx((0.6, 0.4), abs=1e-4)


def test_ten_tokens_are_an_answer_and_eleven_are_none():
    assert ask(speaker(saying(*ELEVEN[:10]))).answer == " ".join(ELEVEN[:10])
    reading = ask(speaker(saying(*ELEVEN) | {":": {"is": 0.8, "red": 0.2}}))
    assert (reading.answer, reading.no_answer) == (None, "cut off at 10 tokens")
    assert reading.probability == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize(
    "words", [["<think>", *ELEVEN], ["<think>", "red"], ["<think>", "red", "</think>", *ELEVEN]]
)
def test_a_thought_is_no_answer_and_has_no_probability(words):
    reading = ask(speaker(saying(*words)))
    assert (reading.answer, reading.no_answer) == (None, "still thinking")
    assert np.isnan(reading.probability)


def test_a_template_that_opens_a_thought_and_one_that_can_close_it():
    adapter = speaker({"<think>": {"red": 1}, "</think>": {"Red": 0.9, "Blue": 0.1}})
    adapter.processor.chat_template += " <think>"
    assert ask(adapter).no_answer == "still thinking"
    adapter.processor.chat_template += "{% if enable_thinking is false %} </think>{% endif %}"
    reading = ask(adapter)
    assert (reading.answer, reading.probability) == ("red", pytest.approx(0.9, abs=1e-4))


def test_a_thinking_model_has_maps_but_no_answers_and_no_causal_check(study, tmp_path, caplog):
    adapter = speaker(saying("<think>", *ELEVEN))
    result = attend(adapter, study, tmp_path / "maps.npz", method="mean")
    assert (result.questions, result.accuracy, result.unanswered) == (13, None, {"still thinking": 13})
    assert "version of it that does not think" in caplog.text
    score(study, result.path)
    assert "13 of 13 replies hold no answer" in study.sources["maps"].info.warnings[0]
    with pytest.raises(AirError, match=r"still thinking.*does not think"):
        causal_check(adapter, study, limit=2)


def test_accuracy_leaves_out_the_answers_that_were_cut_off(study, tmp_path, caplog):
    adapter = speaker(saying("red") | {"dog": {"dog": 1}})
    ending = "{{ '' if 'cup' in messages[0]['content'][1]['text'] else ' dog' }}"
    adapter.processor.chat_template += ending
    result = attend(adapter, study, tmp_path / "maps.npz", method="mean")
    assert (result.accuracy, result.graded, result.unanswered) == (1, 6, {"cut off at 10 tokens": 7})
    assert "7 of 13 replies hold no answer" in caplog.text
    assert "hardly any" not in caplog.text


def test_a_model_that_never_stops_is_named_in_the_causal_table(study, tmp_path):
    adapter = speaker(saying("dog", "dog"))
    for part in (adapter.model, adapter.processor):
        part.save_pretrained(tmp_path / "model")
    air("causal", tmp_path / "model", study.path, "--out", tmp_path / "out", "--limit", 1, "--batch-size", 1)
    assert "hardly any short answers" in (tmp_path / "out" / "causal.md").read_text()


@pytest.mark.parametrize("answer", ["red-blue", "5:35", "68.4", "1,5", "red, blue"])
def test_blips_answer_keeps_its_marks_where_they_were(answer):
    model, processor = tiny.build("blip")
    processor.tokenizer.add_tokens(["-", ":", ",", "5", "35", "68", "4", "1"])
    tokens = processor.tokenizer.encode(answer, add_special_tokens=False)
    assert adapt(model, processor)._parse(tokens).answer == answer


def test_the_token_that_ends_the_templates_turns_ends_a_reply():
    adapter = speaker(saying("red", "<end_of_utterance>", *ELEVEN))
    adapter.tokenizer.eos_token = "<end_of_utterance>"
    adapter.processor.chat_template = adapter.processor.chat_template.replace(
        " BOT:", "<end_of_utterance> BOT:"
    )
    reading = ask(adapter)
    assert (reading.answer, reading.probability) == ("red", pytest.approx(1, abs=1e-4))
