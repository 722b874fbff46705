"""Maps with gradients, and the Trainer's callback."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import air_eval
from air_eval.errors import AirError
from air_eval.tuning.maps import DIFFERENTIABLE, AttentionMaps
from air_eval.vlm.adapter import GENERIC_PROMPT
from air_eval.vlm.loading import adapt
from air_eval.vlm.photos import gather_photos
from tests.pretrained import tiny, usual
from tests.pretrained.test_cache import watched

peft = pytest.importorskip("peft")

IDS = ["0table1", "0cup0", "0cup1"]


def with_lora(name, **options):
    model, processor = tiny.build(name)
    config = peft.LoraConfig(r=2, target_modules=r".*(language|text)_model.*\.[qkv]_proj", **options)
    return peft.get_peft_model(model, config), processor


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_the_maps_are_those_of_attend(name, study, tmp_path):
    adapter = adapt(*tiny.build(name))
    written = air_eval.attend(adapter, study, tmp_path / "a.npz", method=DIFFERENTIABLE, limit=2)
    for method, path in written.paths.items():
        air_eval.score(study, path)
        maps = AttentionMaps(adapter, study, method=method)
        for block in study.maps(path.stem):
            np.testing.assert_allclose(
                torch.stack(maps(block.question_ids).whole).detach(),
                block.values,
                atol=2e-3 * block.values.max(),
            )
        stored = study.scores(path.stem).dropna(subset="own_step")
        ids = list(stored["question_id"].unique())
        scores = air_eval.AirLoss(study).scores(ids, maps(ids).steps, frames="steps")
        np.testing.assert_allclose(scores[scores.isfinite()].detach(), stored["own_step"], atol=2e-3)


def eager(adapter, photo, question, answer):
    """(layers, heads, text tokens, image tokens) from the question's first word on, and the answer's loss."""
    model, tokenizer = adapter.model, adapter.tokenizer
    said = tokenizer.encode(answer, add_special_tokens=False)
    if model.config.model_type == "blip":
        inputs = adapter.processor(photo, question, return_tensors="pt")
        image = model.vision_model(inputs["pixel_values"]).last_hidden_state
        text = model.text_encoder(inputs["input_ids"], encoder_hidden_states=image, output_attentions=True)
        tokens = torch.tensor([[model.decoder_start_token_id, *said]])
        logits = model.text_decoder(tokens, encoder_hidden_states=text.last_hidden_state).logits[0]
        loss = -usual.of_reply(logits.log_softmax(-1), said, model.config.text_config.sep_token_id)
        return torch.cat(text.cross_attentions), loss
    inputs, restore = usual.eager(adapter, photo, question)
    prompt = inputs["input_ids"][0].tolist()
    output = model(**usual.with_reply(model, inputs, said), output_attentions=True, use_cache=False)
    restore()
    attentions, columns = usual.of_image(model, prompt, output.attentions)
    image_end = len(prompt) - prompt[::-1].index(model.config.image_token_id)
    first = prompt.index(tokenizer.encode(question, add_special_tokens=False)[0], image_end)
    predicted = output.logits[0, len(prompt) - 1 :].log_softmax(-1)
    loss = -usual.of_reply(predicted, said, model.generation_config.eos_token_id)
    return torch.cat(attentions)[:, :, first : len(prompt), columns], loss


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_every_weights_gradient_is_that_of_eager_attention(name, study):
    adapter, photo = adapt(*tiny.build(name)), gather_photos(study)[0][0]
    weights, picture = list(adapter.model.parameters()), photo.picture()
    to_photo = adapter.encode(picture).layout.to_photo
    reference = eager(adapter, picture, GENERIC_PROMPT, "red")[0].mean(dim=2).detach() + 1e-12

    def contrast(asked):
        terms = asked * (asked / reference).clamp(min=1).log() - asked + reference
        return to_photo(terms.where(asked > reference, 0).mean(dim=(0, 1)))

    def gradient(maps, losses):
        probe = torch.rand(maps[0].shape, generator=torch.Generator().manual_seed(0))
        ends = sum((one * probe).sum() for one in maps), sum(losses)
        found = (torch.autograd.grad(end, weights, retain_graph=True, materialize_grads=True) for end in ends)
        return [torch.cat([one.flatten() for one in each]) for each in found]

    expected, losses = [], []
    for question, word in zip(photo.questions, (4, 2), strict=True):  # cup, table
        spellings = ["red"] if name == "blip" else ["red", "red.", "Red", "Red."]
        attention, loss = min(
            (eager(adapter, picture, question, one) for one in spellings), key=lambda found: found[1].item()
        )
        expected += [contrast(attention.mean(dim=2)), contrast(attention[:, :, word + (name == "blip")])]
        losses.append(loss)
    batch = AttentionMaps(adapter, study)(photo.question_ids)
    actual = [one for whole, steps in zip(batch.whole, batch.steps) for one in (whole, steps[0])]
    torch.testing.assert_close(batch.answer_losses, torch.stack(losses), rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(gradient(actual, batch.answer_losses), gradient(expected, losses)):
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()


@pytest.mark.parametrize("name", ["idefics3-tiles", "paligemma", "blip"])
def test_the_order_of_the_ids_repeats_and_autocast_change_nothing(name, study):
    maps = AttentionMaps(adapt(*tiny.build(name)), study)
    with torch.autocast("cpu", torch.bfloat16):
        together = maps([*IDS, IDS[0]])
    for row, one in enumerate([*IDS, IDS[0]]):
        alone = maps([one])
        torch.testing.assert_close(together.steps[row], alone.steps[0], rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(together.answer_losses[row], alone.answer_losses[0], rtol=1e-4, atol=0)
    assert maps(IDS, answers=False).answer_losses.isnan().all()


@pytest.mark.parametrize("name", ["llava-next", "qwen3-vl", "mllama", "blip"])
def test_features_are_kept_only_while_the_tower_is_frozen(name, study):
    adapter = adapt(*tiny.build(name))
    seen, maps = watched(adapter), AttentionMaps(adapter, study)
    expected, photos = maps(IDS).steps, len(seen)

    def runs(maps):
        seen.clear()
        torch.testing.assert_close(maps(IDS).steps, expected)
        return len(seen) / photos

    assert runs(maps) == 1
    adapter.model.requires_grad_(False)
    for part in adapter.language_parts:
        part.requires_grad_()
    assert (runs(maps), runs(maps), runs(AttentionMaps(adapter, study, cache=0))) == (1, 0, 1)
    adapter.model.requires_grad_()
    assert runs(maps) == 1


def test_training_in_several_processes_is_warned_of_once(study, monkeypatch, caplog):
    monkeypatch.setattr("air_eval.tuning.maps.under_torchrun", lambda: True)
    maps = AttentionMaps(adapt(*tiny.build("blip")), study)
    with torch.no_grad():
        maps(IDS[:1])
    assert "DistributedDataParallel" not in caplog.text
    for _ in range(2):
        maps(IDS[:1])
    assert caplog.text.count("DistributedDataParallel") == 1


def test_what_cannot_be_mapped_is_refused(study):
    model, processor = tiny.build("idefics3-thumbnail")
    with pytest.raises(AirError, match=r"air_eval\.adapt"):
        AttentionMaps(model, study)
    with pytest.raises(AirError, match=r"'rollout'.*contrast, relative, mean"):
        AttentionMaps(adapt(model, processor), study, method="rollout")
    maps = AttentionMaps(adapt(model, processor), study)
    for ids, message in (["nothing"], "no question"), (["photoless"], "no readable photo"), ([], "at least"):
        with pytest.raises(AirError, match=message):
            maps(ids)
    model.activation_checkpointing_enable()
    with pytest.raises(AirError, match="gradient checkpointing"):
        maps(IDS)


def test_the_docs_example_runs_as_it_is_written(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TRAIN", "VALIDATION"):
        Path(name).symlink_to(study.path)
    page = (Path(__file__).parents[2] / "docs/how-to/train-attention.md").read_text()
    names = dict(zip(("model", "processor"), with_lora("idefics3-thumbnail")))
    exec(page.split("```python")[-1].split("```")[0], names)
    assert len(logged(names["trainer"], "eval_own_step")) == 3


def trainer_for(study, folder, eval_dataset=None, **arguments):
    """A trainer as docs/how-to/train-attention.md makes one."""
    model, processor = with_lora("idefics3-thumbnail", lora_dropout=0.3)
    maps, air_loss = AttentionMaps(adapt(model, processor), study), air_eval.AirLoss(study)

    class AirTrainer(hf.Trainer):
        def compute_loss(self, model, inputs, **_):
            batch = maps(inputs["ids"])
            return batch.answer_losses.nanmean() + air_loss(inputs["ids"], batch.steps, frames="steps")

        def prediction_step(self, *_, **__):
            return torch.zeros(()), None, None

    options = {"num_train_epochs": 2, "learning_rate": 0.03, "logging_steps": 1, "save_strategy": "no"}
    return AirTrainer(
        model,
        hf.TrainingArguments(folder, use_cpu=True, remove_unused_columns=False, **options | arguments),
        data_collator=lambda ids: {"ids": ids},
        train_dataset=maps.question_ids,
        eval_dataset=eval_dataset,
        processing_class=processor,
    )


def logged(trainer, name):
    return {entry["step"]: entry[name] for entry in trainer.state.log_history if name in entry}


def test_the_callback_logs_what_score_gives_and_leaves_the_training_as_it_was(study, tmp_path):
    (plain := trainer_for(study, tmp_path / "plain")).train()
    trainer, files = trainer_for(study, tmp_path / "watched"), sorted(study.path.rglob("*"))
    trainer.add_callback(callback := air_eval.AirCallback(trainer, study))
    trainer.train()
    assert logged(trainer, "loss") == logged(plain, "loss") and len(logged(plain, "loss")) == 4
    assert list(logged(trainer, "eval_own_step")) == [2, 4] and sorted(study.path.rglob("*")) == files
    trainer.model.train().get_base_model().model.vision_model.eval()
    modes = [module.training for module in trainer.model.modules()]
    trainer.model.activation_checkpointing_enable()
    scores = callback.scores()
    assert [module.training for module in trainer.model.modules()] == modes
    adapter = adapt(trainer.model, trainer.processing_class)
    air_eval.score(study, air_eval.attend(adapter, study, tmp_path / "a.npz").path)
    expected = study.scores("a")[["air_e", "own_step"]].mean().add_prefix("eval_").to_dict()
    assert scores == pytest.approx(expected, abs=1e-3)
    assert logged(trainer, "eval_own_step")[4] == pytest.approx(scores["eval_own_step"])


def test_the_callback_can_choose_the_best_model_and_score_between_evaluations(study, tmp_path):
    best = {"eval_strategy": "epoch", "save_strategy": "best", "metric_for_best_model": "own_step"}
    trainer = trainer_for(study, tmp_path / "run", IDS, **best)
    trainer.add_callback(air_eval.AirCallback(trainer, study, every=1, limit=2))
    trainer.train()
    scores = logged(trainer, "eval_own_step")
    assert list(scores) == list(logged(trainer, "loss")) == [1, 2, 3, 4]
    assert trainer.state.best_metric == max(scores[2], scores[4])
    with pytest.raises(AirError, match="`processor`"):
        air_eval.AirCallback(trainer, study, trainer.processing_class.tokenizer)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", ["idefics3-tiles", "qwen3-vl", "paligemma"])
def test_a_model_that_moves_to_a_gpu_gives_the_same_maps_there(name, study):
    model, processor = with_lora(name)
    maps = AttentionMaps(adapt(model, processor), study)
    expected = maps(IDS).steps
    model.cuda()
    actual = maps(IDS).steps
    assert all(one.is_cuda and one.requires_grad for one in actual)
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-2, atol=1e-5)
