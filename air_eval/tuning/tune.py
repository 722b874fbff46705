"""`tune`: AiR-M for pretrained models."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as memoised
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import msgspec
import pandas as pd
import torch

from air_eval.errors import AirError, log
from air_eval.formats.cache import CACHE_MB, checked_megabytes
from air_eval.formats.files import PathLike, write_whole
from air_eval.formats.journal import open_journal
from air_eval.grading.rules import rule_of
from air_eval.loss.air_loss import AirLoss
from air_eval.progress import track_questions
from air_eval.reporting.escape import without_folders
from air_eval.reporting.text import frame_to_csv
from air_eval.runtime.devices import computing
from air_eval.runtime.outputs import refuse_existing
from air_eval.runtime.precision import in_float32
from air_eval.runtime.spreading import under_torchrun
from air_eval.sources.source import list_reasons
from air_eval.study.study import StudyLike, open_study
from air_eval.tuning.lessons import Lessons
from air_eval.tuning.loop import Loop, Recipe
from air_eval.tuning.maps import AttentionMaps
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.doubts import warn_of_misfits
from air_eval.vlm.loading import Blueprint, as_blueprint
from air_eval.vlm.peft_adapters import PEFT_CONFIG
from air_eval.vlm.photos import Photo
from air_eval.vlm.repository import Repository
from air_eval.vlm.tuned import TUNING_CONFIG, UNFINISHED, TrainingPhoto, Tuning, thumbnail

SECONDS_BETWEEN_SAVES = 60
_WEIGHTS, _HISTORY, _STATE = "adapter_model.safetensors", "history.csv", "tuning.state"
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "query", "key", "value")
_LESS_MEMORY = 'Try a lower `resolution=` or `batch_size=`, `precision="bfloat16"` or `quantise="4bit"`.'


@dataclass(frozen=True)
class Tuned:
    path: Path
    """The adapter's folder."""
    photos: int
    questions: int
    answers: int
    """How many of the questions have a right answer to learn."""
    steps: int
    """How many of their steps' maps were trained."""
    left_out: dict[str, int]
    """Questions, by reason."""
    steps_left_out: dict[str, int]
    history: pd.DataFrame
    """For each update: `step`, `learning_rate`, `weight`, and its batch's `answer_loss` and `own_step`."""


def tune(
    model: PathLike,
    study: StudyLike,
    out: PathLike,
    *,
    weight: float = 10.0,
    method: str = "mean",
    epochs: int = 3,
    batch_size: int = 4,
    learning_rate: float = 1e-3,
    rank: int = 8,
    seed: int = 0,
    limit: int | None = None,
    cache: float = CACHE_MB,
    replace: bool = False,
    **loading: Any,
) -> Tuned:
    """Train a LoRA adapter on a study's answers, and to look at each step's regions. A stopped run resumes.

    Args:
        model: A pretrained model's Hugging Face name or folder.
        study: The training questions, with their photos.
        out: The folder for the adapter, which `evaluate` and `attend` take as a model.
        weight: Of the attention loss at the start. It falls to 0. With 0, only the answers are trained.
        method: The maps that are trained: `mean`, `contrast` or `relative`.
        epochs: Passes over the questions.
        batch_size: Questions for each update.
        learning_rate: Adam's, at its highest.
        rank: Of the LoRA.
        seed: Decides the adapter's start and the order of the photos.
        limit: Take only the first so many questions.
        cache: Megabytes on disk for the photos' features.
        replace: Overwrite an adapter in `out`, and drop an unfinished run that had other options.
        loading: The options of `load_pretrained`.
    """
    recipe, out = Recipe(weight, method, epochs, batch_size, learning_rate, rank, seed), Path(out)
    checked_megabytes(cache)
    _check_call(model, out, replace)
    lessons = Lessons(open_study(study), limit)
    planned, rule = _checked_model(model, loading), rule_of(lessons.study.catalog)
    can_say = memoised(lambda right: bool(planned.shell.taught(right, rule)))
    photos, supervised, left_out, steps_left_out = _teachable(lessons, recipe, can_say)
    answers = sum(can_say(right) for photo in photos for right in photo.answers)
    if answers:
        planned.shell.check_teachable()
    warn_of_misfits(planned.shell, photos, method)
    settings = planned.settings | {"instruction": planned.shell.instruction} | recipe.settings
    settings["questions"] = _describe(lessons, photos)
    with open_journal((out / UNFINISHED).with_suffix(""), settings, replace) as journal:
        # The journal forgets this with all else where the options have changed.
        journal.remember("begun", bool, lambda: _begin(out / _STATE))
        adapter = planned.load()
        with_lora = _with_lora(adapter, recipe)
        maps = AttentionMaps(adapter, lessons, method=method, cache=cache)
        with computing(_LESS_MEMORY), in_float32(adapter.device):
            history = _train(adapter, maps, lessons, photos, recipe, out / _STATE)
        seen = [
            TrainingPhoto(photo.image_id, thumbnail(photo.picture()), photo.image_id in supervised)
            for photo in photos
        ]
        record = Tuning(
            {"model": without_folders(planned.name)} | settings,
            adapter.resolution,
            adapter.instruction if adapter.has_own_instruction else None,
            (*planned.tuning.photos, *seen),
        )
        _write(out, with_lora, planned.name, record, history)
    (out / _STATE).unlink(missing_ok=True)
    questions = sum(len(photo.questions) for photo in photos)
    return Tuned(out, len(photos), questions, answers, supervised.total(), left_out, steps_left_out, history)


def _check_call(model: object, out: Path, replace: bool) -> None:
    if not isinstance(model, str | os.PathLike):
        raise AirError("Give the model's name or folder, as an adapter must name its base.")
    if under_torchrun():
        raise AirError('Tuning runs in one process. For several GPUs, give `device_map="auto"`.')
    refuse_existing([out / PEFT_CONFIG], replace)
    if (out / "config.json").exists():
        raise AirError(f"{out}: holds a whole model, so it cannot take an adapter. Give another `out=`.")
    if not (out / UNFINISHED).exists():
        refuse_existing([out / name for name in (_WEIGHTS, _HISTORY)], replace)


def _checked_model(model: PathLike, options: dict[str, Any]) -> Blueprint:
    planned = as_blueprint(model, **options)
    assert isinstance(planned, Blueprint)
    if Repository(planned.name).has(PEFT_CONFIG):
        raise AirError(f"{planned.name}: is an adapter. Tune its base, or merge it into that first.")
    if not _targets(planned.shell):
        raise AirError(f"{planned.name}: its family names no attention layers, so it cannot be tuned.")
    return planned


def _teachable(
    lessons: Lessons, recipe: Recipe, can_say: Callable[[tuple[str, ...]], bool]
) -> tuple[list[Photo], Counter[str], dict[str, int], dict[str, int]]:
    """The photos to train on, the trained steps of each, and the questions and steps that are left out."""
    lacks_region = lessons.study.steps["no_region"].notna().to_numpy()
    rows_of = lessons.study.steps.groupby("question_id").indices
    ids, supervised = [], Counter[str]()
    left_out, steps_left_out = Counter(lessons.left_out), Counter[str]()
    for photo in lessons.photos:
        for one, right in zip(photo.question_ids, photo.answers):
            faults = [
                "no region" if lacks else "" if len(words) else "named by no word"
                for lacks, words in zip(lacks_region[rows_of.get(one, [])], lessons.parts(one))
                if recipe.weight
            ]
            if can_say(right) or "" in faults:
                ids.append(one)
                supervised[photo.image_id] += faults.count("")
                steps_left_out.update(filter(None, faults))
            else:
                why = "an answer that the model cannot say" if right else "no right answer"
                left_out[why + " and no step to train" * bool(recipe.weight)] += 1
    if not ids:
        raise AirError(f"No question can be trained on ({list_reasons(left_out)}).")
    if recipe.weight and not supervised.total():
        raise AirError(
            f"No step's attention can be trained ({list_reasons(steps_left_out)}). Give the steps regions "
            "and `words`, or `weight=0` to train the answers alone."
        )
    return lessons.by_photo(ids), +supervised, dict(left_out), dict(steps_left_out)


def _describe(lessons: Lessons, photos: list[Photo]) -> str:
    """Changes with all that is trained on."""
    ids = [one for photo in photos for one in photo.question_ids]
    keys = [photo.key_with_regions for photo in photos]
    keys += [str([spans.tolist() for spans in lessons.parts(one)]) for one in ids]
    return f"{len(ids)} ({hashlib.sha256(' '.join(keys).encode()).hexdigest()[:8]})"


def _begin(state: Path) -> bool:
    state.unlink(missing_ok=True)
    return True


def _targets(adapter: Adapter) -> list[str]:
    """The projections of the language's attention. The vision tower stays frozen."""
    language = {module for part in adapter.language_parts for module in part.modules()}
    return [
        name
        for name, module in adapter.model.named_modules()
        if module in language and name.rpartition(".")[2] in _PROJECTIONS
    ]


def _with_lora(adapter: Adapter, recipe: Recipe) -> Any:
    """A `PeftModel`, whose layers are now also `adapter`'s."""
    from peft import LoraConfig, get_peft_model

    if any(weight.is_meta for weight in adapter.model.parameters()):
        raise AirError('Layers that do not fit the devices cannot be tuned. Try `quantise="4bit"`.')
    config = LoraConfig(r=recipe.rank, lora_alpha=recipe.rank, target_modules=_targets(adapter))
    # PEFT draws the start on the CPU, so every device gets the same.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        return get_peft_model(adapter.model, config).eval()


def _train(
    adapter: Adapter, maps: AttentionMaps, lessons: Lessons, photos: list[Photo], recipe: Recipe, state: Path
) -> pd.DataFrame:
    questions = sum(len(photo.questions) for photo in photos)
    steps = recipe.epochs * math.ceil(questions / recipe.batch_size)
    loop = Loop(adapter.model, maps, AirLoss(lessons.study), recipe, steps)
    if state.exists():
        loop.restore(state)
        log.info("Going on after update %d of %d.", len(loop.history), steps)
    batches, saved = list(islice(recipe.batches(photos), len(loop.history), None)), monotonic()
    for ids in track_questions(batches, list(map(len, batches)), "Tuning", recipe.epochs * questions):
        loop.step(lessons.by_photo(ids))
        if monotonic() - saved >= SECONDS_BETWEEN_SAVES:
            loop.save(state)
            saved = monotonic()
    return pd.DataFrame(loop.history)


def _write(out: Path, with_lora: Any, base: str, record: Tuning, history: pd.DataFrame) -> None:
    """The configuration goes first and comes last, so that no folder mixes two runs and still loads."""
    named = str(Path(base).resolve()) if Path(base).is_dir() else base
    with_lora.peft_config["default"].base_model_name_or_path = named
    with TemporaryDirectory(dir=out, prefix=".") as staged:
        with_lora.save_pretrained(staged, save_embedding_layers=False)
        (out / PEFT_CONFIG).unlink(missing_ok=True)
        write_whole(out / TUNING_CONFIG, msgspec.json.format(msgspec.json.encode(record)))
        write_whole(out / _HISTORY, frame_to_csv(history).encode())
        for name in (_WEIGHTS, PEFT_CONFIG):
            Path(staged, name).replace(out / name)
