"""Tiny, randomly initialised models of the real classes, with the real processors."""

import re

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from air_eval.vlm.loading import images_only
from air_eval.vlm.pixtral_processor import PixtralProcessor
from tests.pretrained import tiny_unusual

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


def chat_parts(image, form="<s> USER: PARTS BOT:", tokens=(), **roles):
    """A tokenizer with these further special `tokens`, and a template that has the message in `form`."""
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"} | roles
    tokenizer = hf.TokenizersBackend(tokenizer_object=words, **roles)
    tokenizer.add_tokens([*SPECIAL, *tokens], special_tokens=True)
    parts = (
        "{% for part in messages[0]['content'] %}"
        f"{{{{ '{image}' if part['type'] == 'image' else part['text'] }}}}"
        "{% endfor %}"
    )
    return {"tokenizer": tokenizer, "chat_template": form.replace("PARTS", parts)}


def chat_ml(image, after_role="\\n", **roles):
    """The form of Qwen's tokenizers, which have no start token."""
    form = f"{{{{ '<|im_start|>user{after_role}' }}}}PARTS{{{{ '<|im_end|>\\n<|im_start|>assistant\\n' }}}}"
    return chat_parts(image, form, ("<|im_start|>", "<|im_end|>"), bos_token=None, **roles)


def text_config(chat, language, **options):
    return {**TEXT, "model_type": language, "vocab_size": len(chat["tokenizer"]), **options}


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


def onevision():
    """As in the real one, a tile is no whole number of patches."""
    chat = chat_ml("<image>\\n", after_role=" ", extra_special_tokens={"video_token": "<video>"})
    tiles = {
        "image_grid_pinpoints": [[50 * rows, 50 * columns] for rows in (1, 2, 3) for columns in (1, 2, 3)]
    }
    anyres = {"vision_aspect_ratio": "anyres_max_2", "vision_feature_select_strategy": "full"}
    config = hf.LlavaOnevisionConfig(
        text_config=text_config(chat, "qwen2", intermediate_size=24),
        vision_config={**VISION, "model_type": "siglip_vision_model", "image_size": 50, "patch_size": 7},
        image_token_index=VOCABULARY["<image>"],
        video_token_index=chat["tokenizer"].video_token_id,
        **tiles,
        **anyres,
    )
    images = hf.LlavaOnevisionImageProcessorPil(size={"height": 50, "width": 50}, **tiles)
    processor = images_only("LlavaOnevisionProcessor")(images, num_image_tokens=49, **anyres, **chat)
    return hf.LlavaOnevisionForConditionalGeneration(config), processor


def internvl():
    roles = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    chat = chat_ml("<IMG_CONTEXT>\\n", extra_special_tokens={**roles, "context_image_token": "<IMG_CONTEXT>"})
    config = hf.InternVLConfig(
        text_config=text_config(chat, "qwen2"),
        vision_config=VISION,
        image_token_id=chat["tokenizer"].context_image_token_id,
        image_seq_length=9,
    )
    images = hf.GotOcr2ImageProcessorPil(size=SQUARE, max_patches=6)
    processor = images_only("InternVLProcessor")(images, image_seq_length=9, **chat)
    return hf.InternVLForConditionalGeneration(config), processor


def pixtral(name, language, form, patch, merge=1, **text):
    tokens = ("[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]")
    chat = chat_parts("[IMG]", form, tokens, add_bos_token=True)
    config = getattr(hf, f"{name}Config")(
        text_config=text_config(chat, language, head_dim=8, sliding_window=None, **text),
        vision_config={**VISION, "model_type": "pixtral", "image_size": 80, "patch_size": patch},
        image_token_index=chat["tokenizer"].convert_tokens_to_ids("[IMG]"),
        vision_feature_layer=-1,
        **({"spatial_merge_size": merge} if merge > 1 else {"vision_feature_select_strategy": "full"}),
    )
    images = hf.PixtralImageProcessorPil(size={"longest_edge": 80}, patch_size=patch)
    processor = PixtralProcessor(images, patch_size=patch, spatial_merge_size=merge, **chat)
    return getattr(hf, f"{name}ForConditionalGeneration")(config), processor


def mistral3():
    """With Mistral Small's dated system prompt, and Ministral's queries that grow with their position."""
    system = "[SYSTEM_PROMPT]{{ strftime_now('%Y-%m-%d') }}[/SYSTEM_PROMPT]"
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 32}
    text = {"rope_parameters": {**rope, "llama_4_scaling_beta": 0.1}, "max_position_embeddings": 512}
    return pixtral("Mistral3", "ministral3", f"<s>{system}[INST]PARTS[/INST]", patch=4, merge=2, **text)


def qwen3_moe():
    chat = chat_ml("<|vision_start|><|image_pad|><|vision_end|>")
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    return qwen("Qwen3VLMoe", chat, {"vocab_size": len(chat["tokenizer"]), **experts}, **DEEPSTACK)


def qwen(name, chat=None, text=None, **vision):
    config = getattr(hf, f"{name}Config")(
        text_config={
            **TEXT,
            "head_dim": 8,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]},
            **(text or {}),
        },
        vision_config={"depth": 2, "num_heads": 4, "hidden_size": 32, "patch_size": 4, **SPREAD, **vision},
        image_token_id=VOCABULARY["<|image_pad|>"],
        video_token_id=VOCABULARY["<|video_pad|>"],
        vision_start_token_id=VOCABULARY["<|vision_start|>"],
        vision_end_token_id=VOCABULARY["<|vision_end|>"],
    )
    processor = images_only(f"{name.removesuffix('Moe').replace('3_5', '3VL')}Processor")(
        hf.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 64 * 64}),
        **chat or chat_parts("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    return getattr(hf, f"{name}ForConditionalGeneration")(config), processor


def squashing(**options):
    return hf.SiglipImageProcessorPil(size=SQUARE)


def padding(**options):
    return hf.LlavaImageProcessorPil(do_pad=True, **options)


MERGER = {"intermediate_size": 32, "out_hidden_size": 32}
DEEPSTACK = {"deepstack_visual_indexes": [0], "num_position_embeddings": 16, **MERGER}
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
    "qwen3-vl": lambda: qwen("Qwen3VL", **DEEPSTACK),
    "qwen3-vl-moe": qwen3_moe,
    "internvl3": internvl,
    "llava-onevision": onevision,
    "pixtral": lambda: pixtral("Llava", "mistral", "<s>[INST]PARTS[/INST]", patch=8),
    "mistral3": mistral3,
    "gemma3": tiny_unusual.gemma3,
    "gemma3-crops": lambda: tiny_unusual.gemma3(do_pan_and_scan=True, pan_and_scan_min_crop_size=20),
    "paligemma": lambda: tiny_unusual.paligemma("gemma"),
    "paligemma2": tiny_unusual.paligemma2,
    "mllama": tiny_unusual.mllama,
    "qwen3.5": tiny_unusual.qwen3_5,
    "qwen3.5-moe": tiny_unusual.qwen3_5_moe,
}


def build(name):
    torch.manual_seed(0)
    model, processor = BUILDERS[name]()
    if hasattr(model, "lm_head"):
        # A reply that held the image's token could not be given to the model again.
        model.lm_head.weight.data[model.config.image_token_id] = 0
    return model.eval(), processor
