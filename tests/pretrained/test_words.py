"""The maps of steps and of words, against eager attention with `output_attentions`."""

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from scipy.special import kl_div
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from air_eval.errors import AirError
from air_eval.text.words import word_spans
from air_eval.vlm.adapter import GENERIC_PROMPT
from air_eval.vlm.decoder import DESCRIBE
from air_eval.vlm.geometry import Layout, View, token_grid
from air_eval.vlm.lens import through_lens
from air_eval.vlm.loading import adapt
from air_eval.vlm.methods import METHODS
from air_eval.vlm.passages import as_passage, token_spans
from air_eval.vlm.reading import Writing
from air_eval.vlm.watch import watch
from tests.pretrained import tiny, usual
from tests.pretrained.test_geometry import overlap, with_local_vision
from tests.pretrained.test_reading import ANSWERS, PHOTO, QUESTIONS, all_extras

DECODERS = [name for name in tiny.BUILDERS if name != "blip"]
NAMING = [[[3], []], [[4], [7, 10], [1]], []]
"""For each of the questions, its parts' words. Every word is one token."""


def assert_close(actual, expected, tolerance=2e-3):
    expected = np.asarray(expected)
    assert expected.any()
    np.testing.assert_allclose(actual, expected, atol=tolerance * expected.max())


def contrast(rows, generic):
    return np.where(rows > generic, kl_div(rows, generic + 1e-12), 0).mean(axis=(-3, -2))


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_steps_attention_is_that_of_its_words_rows(name):
    adapter = adapt(*tiny.build(name))
    parts = [[word_spans(text)[words] for words in own] for text, own in zip(QUESTIONS, NAMING)]

    extras = all_extras(adapter)

    def everything(looks):
        return torch.cat([looks.heads, *(getattr(looks, one)[..., None, :] for one in extras[:-1])], dim=-2)

    readings = adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, extras, parts=parts, keep=everything)
    assert [len(reading.parts) for reading in readings] == [2, 3, 0]
    assert not readings[0].parts[1].any()
    expected = (usual.blip if name == "blip" else usual.decoder)(adapter, PHOTO, QUESTIONS[1], ANSWERS[1])
    for actual, words in zip(readings[1].parts, NAMING[1]):
        heads, *others = (rows[words].mean(0).detach() for rows in expected.by_token)
        assert_close(actual[:, :4], heads)
        for own, other in zip(actual[:, 4:].swapaxes(0, 1), others, strict=True):
            assert_close(own, other)


@pytest.mark.parametrize("name", DECODERS)
def test_a_batch_writes_what_generate_does_and_sees_what_eager_attention_sees(name):
    model, processor = tiny.build(name)
    model.generation_config.repetition_penalty = 1.3
    # So that one reply ends while others go on.
    model.generation_config.eos_token_id = usual.written(adapt(model, processor), PHOTO, QUESTIONS[0], 6)[0][
        -1
    ]
    adapter = adapt(model, processor)
    image = adapter.encode(PHOTO)
    writings = adapter.write(image, QUESTIONS, METHODS["contrast"], 14)
    generic = adapter.read(image, [GENERIC_PROMPT], [None])[0].heads
    assert not writings[0].is_cut_off
    for writing, question in zip(writings, QUESTIONS):
        tokens, rows = usual.written(adapter, PHOTO, question, 14)
        assert writing.tokens == tokens
        assert writing.is_cut_off == (len(usual.written(adapter, PHOTO, question, 15)[0]) == 15)
        assert_close(writing.rows, contrast(rows, generic))
        assert_close(writing.on_image, rows.sum(axis=-1).mean(axis=(1, 2)))
        assert_close(writing.layers.mean(axis=0), writing.rows.mean(axis=0))


def test_short_answers_follow_the_checkpoints_generation_settings():
    adapter = adapt(*tiny.build("qwen2.5-vl"))
    plain = adapter.read(adapter.encode(PHOTO), QUESTIONS[:1], [None])[0].tokens
    settings = adapter.settings
    adapter.model.generation_config.suppress_tokens = [plain[0]]
    assert adapter.settings["configuration"] != settings["configuration"]
    ruled = adapter.read(adapter.encode(PHOTO), QUESTIONS[:1], [None])[0].tokens
    assert plain != ruled == tuple(usual.written(adapter, PHOTO, QUESTIONS[0], 11)[0])


@torch.no_grad()
def teach_to_look(adapter, plain, marked):
    """Make the word `dog`, and no other, attend to what the mark changes, and make the model say it."""
    if is_decoder := hasattr(adapter, "language_model"):
        text = adapter.model.get_decoder()
        layers = [text.layers[layer] for layer in adapter.layers]
        blocks = [getattr(layer, "cross_attn", None) or layer.self_attn for layer in layers]
        queries, key = [block.q_proj for block in blocks], blocks[0].k_proj
    else:
        text = adapter.model.text_encoder
        blocks = [layer.crossattention.self for layer in text.encoder.layer]
        queries, key = [block.query for block in blocks], blocks[0].key
    inputs = []
    with key.register_forward_pre_hook(lambda _, args: inputs.append(args[0].flatten(0, -2))):
        for photo in (plain, marked):
            adapter.read(adapter.encode(photo), ["dog"], [None])
    of_plain, of_marked = [one for one in inputs if len(one) == len(inputs[0])]
    # Where earlier layers have mixed the tokens, the mark changes its own the most.
    target = of_marked[(of_marked - of_plain).norm(dim=-1).argmax()]
    number, is_dog = adapter.tokenizer.convert_tokens_to_ids("dog"), []

    def note(_, args):
        is_dog[:] = [args[0] == number]

    def on_slowest_turning_pair(strength, output):
        # A head's last width is hardly turned by position.
        return torch.zeros_like(output).index_copy(-1, torch.tensor([7]), strength[..., None])

    def ask(_, args, output):
        is_text = is_dog[0].numel() == output.shape[:2].numel()
        strength = 20.0 * is_dog[0].view(output.shape[:2]) if is_text else torch.zeros(output.shape[:2])
        return on_slowest_turning_pair(strength, output)

    def offer(_, args, output):
        return on_slowest_turning_pair(10.0 * torch.isclose(args[0], target, atol=1e-4).all(dim=-1), output)

    text.get_input_embeddings().register_forward_pre_hook(note)
    queries[0].register_forward_hook(ask)
    key.register_forward_hook(offer)
    for later in queries[1:]:
        later.register_forward_hook(lambda _, __, output: output * 0)
    if is_decoder:
        adapter.model.generation_config.sequence_bias = dictation(adapter, "a red dog is there </s>")


def dictation(adapter, text):
    """Biases that make a model say these words, the longer runs outweighing the shorter."""
    tokens = adapter.tokenizer.convert_tokens_to_ids(text.split())
    return [[tokens[:count], 100.0 * count] for count in range(1, len(tokens) + 1)]


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_marked_patch_is_traced_to_its_word(name):
    adapter, mark = with_local_vision(name), (0.58, 0.15, 0.7, 0.35)
    plain = Image.new("RGB", (400, 250), (90, 90, 90))
    marked = plain.copy()
    ImageDraw.Draw(marked).rectangle((np.array(mark) * (plain.size * 2)).tolist(), fill="red")
    if getattr(adapter.model.config.text_config, "sliding_window", None):
        adapter.model.config.text_config.sliding_window = 1000  # or the mark would be out of sight
    teach_to_look(adapter, plain, marked)
    watched = watch(adapter, marked, "Is the dog on the table?")
    passages = [(watched.question, ["dog"])]
    if name != "blip":
        assert watched.reply.text == "a red dog is there"
        passages.append((watched.reply, ["dog", "is"]))  # The token `dog` also writes the next word.
    for passage, looking in passages:
        strength = passage.maps.max(axis=(1, 2))
        assert [word for word, one in zip(passage.words, strength) if one > 0.25 * strength.max()] == looking
        own = passage.maps[passage.words.index("dog")]
        assert overlap(View(token_grid(*own.shape)), mark).flat[own.argmax()] > -0.6


def in_bytes():
    """A tokenizer like GPT-2's, in which most characters outside ASCII take several tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("Ġ", "c"), ("Ġc", "a"), ("t", "s")]
    pieces = [*alphabet, *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.TokenizersBackend(tokenizer_object=core, eos_token="</s>")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([" cats", " café", "猫", ". ", "\n", " 🙂", "a", " 3.5"]), max_size=50))
def test_a_words_rows_are_those_that_the_tokenizers_own_offsets_give(pieces):
    text, tokenizer = "".join(pieces), in_bytes()
    encoding = tokenizer(text, return_offsets_mapping=True)
    tokens, offsets = encoding["input_ids"], encoding["offset_mapping"]
    assert token_spans(tokens, tokenizer).tolist() == list(map(list, offsets))
    count = len(tokens) + 1
    layout, rows = Layout((View(token_grid(1, count)),), count), np.eye(count, dtype=np.float32)
    passage = as_passage(
        Writing(layout, tokens, False, rows, rows[0], rows, rows[0], rows), tokenizer, lambda _, maps: maps
    )
    assert passage.text == text
    for (start, end), own in zip(passage.spans, passage.maps, strict=True):
        within = [row for row, (first, stop) in enumerate(offsets) if first < end and stop > start]
        assert np.flatnonzero(own).tolist() == [*within, within[-1] + 1]


def test_watching_without_a_question_describes_the_photo_and_blip_cannot():
    adapter = adapt(*tiny.build("idefics3-tiles"))
    watched = watch(adapter, PHOTO, None, max_tokens=8)
    tokens = usual.written(adapt(*tiny.build("idefics3-tiles"), instruction=""), PHOTO, DESCRIBE, 8)[0]
    assert watched.reply.text == adapter.tokenizer.decode(tokens, skip_special_tokens=True)
    assert (watched.question, watched.answer, adapter.may_think) == (None, None, False)
    with pytest.raises(AirError, match="cannot describe"):
        watch(adapt(*tiny.build("blip")), PHOTO, None)
    with pytest.raises(AirError, match="as they are written"):
        watch(adapter, PHOTO, None, method="rollout")


@pytest.mark.parametrize("name", ["idefics3-tiles", "qwen3-vl"])
def test_the_lens_weights_a_word_by_the_models_own_logits_at_the_images_tokens(name):
    adapter = adapt(*tiny.build(name))
    lensed, image = watch(adapter, PHOTO, QUESTIONS[2], method="lens", max_tokens=3), adapter.encode(PHOTO)
    parts = [list(word_spans(QUESTIONS[2])[:, None])]
    plain = adapter.write(image, QUESTIONS[2:], METHODS["contrast"], 3, parts)[0]
    with torch.no_grad():
        logits = adapter.model(**adapter.process(PHOTO, QUESTIONS[2])).logits[0, image.seen.image_columns]
    weights = logits.softmax(dim=-1)[:, tiny.VOCABULARY["cup"]].numpy() ** (1 / 6)
    expected = image.layout.to_photo(plain.parts[1] * weights / weights.mean())
    assert_close(lensed.question.maps[1], gaussian_filter(expected, 0.6, mode="nearest"))
    assert_close(lensed.whole, image.layout.to_photo(plain.question))


@pytest.mark.parametrize("words", [[""], ["", "cup"]])
def test_the_lens_gives_no_weights_to_a_word_without_tokens(words):
    image = (adapter := adapt(*tiny.build("qwen3-vl"))).encode(PHOTO)
    maps = np.random.default_rng(0).random((len(words), image.layout.n_tokens), np.float32)
    expected = gaussian_filter(image.layout.to_photo(maps[0]), 0.6, mode="nearest")
    assert_close(through_lens(adapter, image, words, maps)[0], expected)


@pytest.mark.parametrize("name", ["blip", "idefics3-tiles"])
def test_an_instruction_may_surround_the_question(name):
    around = watch(
        adapt(*tiny.build(name), instruction="Write {question} Answer"), PHOTO, "Which cup", method="mean"
    )
    spelled = watch(adapt(*tiny.build(name), instruction=""), PHOTO, "Write Which cup Answer", method="mean")
    assert_close(around.question.maps, spelled.question.maps[1:3])
