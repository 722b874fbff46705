"""Tiny, randomly initialised models of the real classes, with the real processors."""

import re

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from air_eval.vlm.loading import images_only

WORDS = re.findall(
    r"\w+",
    "is the a of to on left right what which color there cup table dog red blue yes no Yes No Red Blue "
    "Is What Which Write general description image Answer question using single word or phrase USER BOT",
)
TILES = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
SPECIAL = [
    *("<pad>", "<s>", "</s>", "<unk>", "<image>", "<fake_token_around_image>", "<global-img>"),
    *("<end_of_utterance>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", *TILES),
]
VOCABULARY = {word: number for number, word in enumerate([*SPECIAL, *WORDS, "?", ".", ":"])}
SPREAD = {"initializer_range": 0.25}  # wide enough that answers and attention depend on the input
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, **SPREAD}
TEXT = {
    **LAYERS,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "vocab_size": len(VOCABULARY),
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
VISION = {**LAYERS, "num_hidden_layers": 2, "image_size": 48, "patch_size": 8}
SQUARE = {"height": 48, "width": 48}


def chat_parts(image):
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    tokenizer = hf.TokenizersBackend(
        tokenizer_object=words, pad_token="<pad>", bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    template = (
        "<s> USER: {% for part in messages[0]['content'] %}"
        f"{{{{ '{image}' if part['type'] == 'image' else part['text'] }}}}"
        "{% endfor %} BOT:"
    )
    return {"tokenizer": tokenizer, "chat_template": template}


def blip():
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *dict.fromkeys(map(str.lower, WORDS)), "?", "."]
    tokenizer = hf.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    text = {**TEXT, "vocab_size": len(words), "sep_token_id": 2}
    model = hf.BlipForQuestionAnswering(hf.BlipConfig(text_config=text, vision_config=VISION, **SPREAD))
    return model, hf.BlipProcessor(hf.BlipImageProcessorPil(size=SQUARE), tokenizer)


def idefics(name="Idefics3", **options):
    config = getattr(hf, f"{name}Config")(
        text_config={**TEXT, "model_type": "llama"},
        vision_config=VISION,
        scale_factor=2,
        image_token_id=VOCABULARY["<image>"],
        pad_token_id=0,
    )
    images = getattr(hf, f"{name}ImageProcessorPil")(
        size={"longest_edge": 144}, max_image_size={"longest_edge": 48}, **options
    )
    processor = hf.Idefics3Processor(images, image_seq_len=9, **chat_parts("<image>"))
    return getattr(hf, f"{name}ForConditionalGeneration")(config), processor


def llava(images, name="Llava", tower="clip", strategy="default", language="llama", patch=8, **options):
    config = getattr(hf, f"{name}Config")(
        text_config={**TEXT, "model_type": language},
        vision_config={**VISION, "model_type": f"{tower}_vision_model", "patch_size": patch},
        image_token_index=VOCABULARY["<image>"],
        vision_feature_select_strategy=strategy,
        **options,
    )
    processor = getattr(hf, f"{name}Processor")(
        images(crop_size=SQUARE, **{"size": {"shortest_edge": 48}, **options}),
        patch_size=patch,
        vision_feature_select_strategy=strategy,
        num_additional_image_tokens=int(tower == "clip"),
        **chat_parts("<image>"),
    )
    return getattr(hf, f"{name}ForConditionalGeneration")(config), processor


def qwen(name, **vision):
    config = getattr(hf, f"{name}Config")(
        text_config={
            **TEXT,
            "head_dim": 8,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]},
        },
        vision_config={"depth": 2, "num_heads": 4, "hidden_size": 32, "patch_size": 4, **SPREAD, **vision},
        image_token_id=VOCABULARY["<|image_pad|>"],
        video_token_id=VOCABULARY["<|video_pad|>"],
        vision_start_token_id=VOCABULARY["<|vision_start|>"],
        vision_end_token_id=VOCABULARY["<|vision_end|>"],
    )
    processor = images_only(f"{name}Processor")(
        hf.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 64 * 64}),
        **chat_parts("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    return getattr(hf, f"{name}ForConditionalGeneration")(config), processor


def squashing(**options):
    return hf.SiglipImageProcessorPil(size=SQUARE)


def padding(**options):
    return hf.LlavaImageProcessorPil(do_pad=True, **options)


MERGER = {"intermediate_size": 32, "out_hidden_size": 32}
BUILDERS = {
    "blip": blip,
    "idefics3-tiles": idefics,
    "idefics3-thumbnail": lambda: idefics(do_image_splitting=False),
    "smolvlm2": lambda: idefics("SmolVLM"),
    "llava-crop": lambda: llava(hf.CLIPImageProcessorPil),
    "llava-pad-class-token": lambda: llava(padding, strategy="full"),
    "llava-siglip": lambda: llava(squashing, tower="siglip", strategy="full", language="qwen2", patch=7),
    "llava-next": lambda: llava(
        hf.LlavaNextImageProcessorPil,
        "LlavaNext",
        language="mistral",
        image_grid_pinpoints=[[48, 96], [96, 48], [96, 96]],
    ),
    "qwen2-vl": lambda: qwen("Qwen2VL", embed_dim=32),
    "qwen2.5-vl": lambda: qwen("Qwen2_5_VL", window_size=24, fullatt_block_indexes=[1], **MERGER),
    "qwen3-vl": lambda: qwen("Qwen3VL", deepstack_visual_indexes=[0], num_position_embeddings=16, **MERGER),
}


def build(name):
    torch.manual_seed(0)
    model, processor = BUILDERS[name]()
    return model.eval(), processor
