"""The independent answer: one question, eager attention, output_attentions and generate."""

from types import SimpleNamespace

import torch

from air_eval.vlm.replies import MAX_REPLY_TOKENS


def of_reply(predicted, tokens, stop):
    """The log-probability of these tokens, and of the stop unless they were cut off."""
    said = [*tokens, stop][:MAX_REPLY_TOKENS]
    return predicted[range(len(said)), said].sum()


def as_answer(tokenizer, tokens):
    text = tokenizer.decode(tokens, skip_special_tokens=True).removesuffix(".").lower()
    return text if len(tokens) < MAX_REPLY_TOKENS else None


def over_tokens(attention, gradients, rollout, first_word=0):
    """From (layers, heads, text tokens, image tokens) and the rollout, which has no heads or is None."""
    by_token = [attention.movedim(2, 0), (attention * gradients).relu().mean(1).movedim(1, 0)]
    by_token += [] if rollout is None else [rollout.movedim(1, 0)]
    means = dict(zip(("heads", "gradient", "rollout"), (rows.mean(0) for rows in by_token)))
    return means | {"by_token": [rows[first_word:] for rows in by_token]}


def blip(adapter, photo, question, right_answer):
    model, tokenizer = adapter.model, adapter.tokenizer
    inputs = adapter.processor(photo, question, return_tensors="pt")
    start, stop = model.decoder_start_token_id, model.config.text_config.sep_token_id
    generated = model.generate(**inputs, max_new_tokens=MAX_REPLY_TOKENS)[0, 1:].tolist()
    answer = [token for token in generated if token != stop]
    image = model.vision_model(inputs["pixel_values"]).last_hidden_state
    encoded = model.text_encoder(inputs["input_ids"], encoder_hidden_states=image, output_attentions=True)

    def log_probability(tokens):
        said = torch.tensor([[start, *tokens]])
        logits = model.text_decoder(said, encoder_hidden_states=encoded.last_hidden_state).logits[0]
        return of_reply(logits.log_softmax(-1), tokens, stop)

    cross = encoded.cross_attentions
    gradients = torch.autograd.grad(log_probability(answer), cross)
    # Rollout as a product of full matrices over the image's tokens and then the question's.
    patches, words = image.shape[1], inputs["input_ids"].shape[1]
    identity = product = torch.eye(patches + words)
    rollout = []
    for own, other in zip(encoded.attentions, cross):
        for attention, columns in ((own, slice(patches, None)), (other, slice(patches))):
            matrix = identity.clone()
            matrix[patches:] = 0
            matrix[patches:, columns] = attention[0].mean(0)
            product = (matrix + identity) / 2 @ product
        rollout.append(product[patches:, :patches])
    return SimpleNamespace(
        answer=as_answer(tokenizer, answer),
        probability=log_probability(tokenizer.encode(right_answer, add_special_tokens=False)).exp().item(),
        **over_tokens(torch.cat(cross), torch.cat(gradients), torch.stack(rollout), first_word=1),
    )


def of_image(model, prompt, attentions):
    """The layers' attention that has the image among its keys, and which keys those are."""
    if cross := getattr(model.config.text_config, "cross_attention_layers", None):
        return [attentions[layer] for layer in cross], slice(None)
    return attentions, [place for place, token in enumerate(prompt) if token == model.config.image_token_id]


def has_rollout(model):
    return model.config.model_type not in ("mllama", "qwen3_5", "qwen3_5_moe")


def eager(adapter, photo, question):
    """Switch the model to eager attention. Returns its inputs, and what switches it back."""
    before = adapter.model.config.text_config._attn_implementation
    adapter.model.set_attn_implementation("eager")
    inputs = adapter.process(photo, question)
    inputs.pop("labels", None)
    return inputs, lambda: adapter.model.set_attn_implementation(before)


def with_reply(model, inputs, tokens):
    longer = dict(inputs)
    added = torch.tensor([tokens], dtype=torch.long)
    for name, values in (
        ("input_ids", added),
        ("attention_mask", added**0),
        ("mm_token_type_ids", added * 0),
        ("token_type_ids", added * 0 + (model.config.model_type == "paligemma")),
        (
            "cross_attention_mask",
            inputs.get("cross_attention_mask", inputs["input_ids"])[:, [-1] * len(tokens)],
        ),
    ):
        if name in longer:
            longer[name] = torch.cat([longer[name], values], dim=1)
    return longer


def decoder(adapter, photo, question, right_answer):
    model, tokenizer = adapter.model, adapter.tokenizer
    inputs, restore = eager(adapter, photo, question)
    prompt, stop = inputs["input_ids"][0].tolist(), model.generation_config.eos_token_id
    generated = model.generate(**inputs, max_new_tokens=MAX_REPLY_TOKENS, do_sample=False)
    answer = [token for token in generated[0, len(prompt) :].tolist() if token != stop]

    def run(tokens):
        output = model(**with_reply(model, inputs, tokens), output_attentions=True, use_cache=False)
        predicted = output.logits[0, len(prompt) - 1 :].log_softmax(-1)
        return of_reply(predicted, tokens, stop), output.attentions

    own, attentions = run(answer)
    attentions, columns = of_image(model, prompt, attentions)
    gradients = torch.autograd.grad(own, attentions)
    first_word = tokenizer.encode(question, add_special_tokens=False)[0]
    image_end = len(prompt) - prompt[::-1].index(model.config.image_token_id)
    rows = slice(prompt.index(first_word, image_end), len(prompt))
    identity = product = torch.eye(attentions[0].shape[-1])
    rollout = []
    for attention in attentions if has_rollout(model) else ():
        product = (attention[0].mean(0) + identity) / 2 @ product
        rollout.append(product[rows, columns])
    spellings = [word + end for word in (right_answer, right_answer.capitalize()) for end in ("", ".")]
    distinct = {tuple(tokenizer.encode(text, add_special_tokens=False)) for text in spellings}
    if len(answer) < MAX_REPLY_TOKENS:
        # A random model may put special tokens around its words, and would around the right ones too.
        words = [at for at, token in enumerate(answer) if as_answer(tokenizer, [token])] or [-1]
        lead, tail = answer[: max(words[0], 0)], answer[words[-1] + 1 :]
        distinct |= {(*lead, *tokens, *tail) for tokens in distinct}
    probability = sum(run(list(tokens))[0].exp().item() for tokens in distinct)
    restore()
    return SimpleNamespace(
        answer=as_answer(tokenizer, answer),
        probability=probability,
        **over_tokens(
            *(torch.cat(layers)[:, :, rows, columns] for layers in (attentions, gradients)),
            torch.stack(rollout) if rollout else None,
        ),
    )


def written(adapter, photo, question, most):
    """The reply's tokens, and the (tokens + 1, layers, heads, image tokens) attention."""
    model = adapter.model
    inputs, restore = eager(adapter, photo, question)
    prompt = inputs["input_ids"][0]
    output = model.generate(
        **inputs,
        max_new_tokens=most + 1,
        do_sample=False,
        output_attentions=True,
        return_dict_in_generate=True,
    )
    restore()
    rows = []
    for written, attentions in enumerate(output.attentions):
        layers, columns = of_image(model, prompt.tolist(), attentions)
        # The cache of a sliding window drops its first keys.
        keys = max(len(prompt) + written, layers[0].shape[-1])
        layers = [torch.nn.functional.pad(one[:, :, -1], (keys - one.shape[-1], 0)) for one in layers]
        rows.append(torch.cat(layers)[..., columns])
    return output.sequences[0, len(prompt) : -1].tolist(), torch.stack(rows).numpy()
