"""Tiny models whose attention is more than causal self-attention in every layer."""

import torch
import transformers as hf

from tests.pretrained import tiny

GEMMA = {"head_dim": 8, "query_pre_attn_scalar": 5}


def gemma3(**images):
    """The window is shorter than the prompt, and with crops shorter than the image."""
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image>"}
    chat = tiny.chat_parts("<start_of_image>", extra_special_tokens=marks)
    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    config = hf.Gemma3Config(
        text_config=tiny.text_config(chat, "gemma3_text", sliding_window=42, layer_types=kinds, **GEMMA),
        vision_config={**tiny.VISION, "patch_size": 4},
        mm_tokens_per_image=36,
        image_token_index=tiny.VOCABULARY["<image>"],
        tie_word_embeddings=False,
        **tiny.SPREAD,
    )
    model = hf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.25)
    images = hf.Gemma3ImageProcessorPil(size=tiny.SQUARE, **images)
    return model, hf.Gemma3Processor(images, image_seq_length=36, **chat)


def paligemma(language, **text):
    tokenizer = tiny.chat_parts("")["tokenizer"]
    words = len(tokenizer)
    images = hf.SiglipImageProcessorPil(size=tiny.SQUARE, image_seq_length=36)
    processor = hf.PaliGemmaProcessor(images, tokenizer)  # which adds a thousand tokens for places
    config = hf.PaliGemmaConfig(
        text_config={**tiny.TEXT, "model_type": language, "head_dim": 8, "vocab_size": words, **text},
        vision_config={**tiny.VISION, "model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tiny.VOCABULARY["<image>"],
        projection_dim=32,
        tie_word_embeddings=False,
        **tiny.SPREAD,
    )
    return hf.PaliGemmaForConditionalGeneration(config), processor


def paligemma2():
    """Its caps are low enough to matter, and a reply soon leaves the first of the image behind its window."""
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
    return paligemma("gemma2", sliding_window=45, **caps, **GEMMA)


def mllama():
    chat = tiny.chat_parts("<|image|>", tokens=["<|image|>", "<|python_tag|>"])
    rope = {"rope_type": "default", "rope_theta": 1e4}
    layers = {"num_hidden_layers": 4, "cross_attention_layers": [1, 3]}
    config = hf.MllamaConfig(
        text_config=tiny.text_config(chat, "mllama_text_model", rope_parameters=rope, **layers),
        vision_config={
            **tiny.VISION,
            "attention_heads": 4,
            "num_global_layers": 1,
            "intermediate_layers_indices": [0],
            "vision_output_dim": 64,
        },
        image_token_index=chat["tokenizer"].convert_tokens_to_ids("<|image|>"),
        **tiny.SPREAD,
    )
    model = hf.MllamaForConditionalGeneration(config)
    for name, weight in model.named_parameters():
        if "cross_attn" in name and name.endswith("gate"):
            weight.data.fill_(0.7)  # They start shut, and the image would count for nothing.
    return model, hf.MllamaProcessor(hf.MllamaImageProcessorPil(size=tiny.SQUARE), **chat)


def qwen3_5(name="Qwen3_5", **text):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 1, 1]}
    text |= {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "rope_parameters": {**rope, "partial_rotary_factor": 0.75},
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    }
    model, processor = tiny.qwen(name, text=text, num_position_embeddings=16, **tiny.MERGER)
    for layer in model.get_decoder().layers[::2]:
        layer.linear_attn.A_log.data.fill_(-3)  # so that the state remembers the image
    return model, processor


def qwen3_5_moe():
    sizes = {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
    return qwen3_5("Qwen3_5Moe", num_experts=4, num_experts_per_tok=2, **sizes)
