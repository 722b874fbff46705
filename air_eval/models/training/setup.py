"""From a model's name and its data to an initialised model, checking that they suit each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike
from air_eval.formats.glove import read_glove
from air_eval.models.checkpoint import Card, locate
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.vocabulary import SPECIAL_WORDS, Vocabulary
from air_eval.models.inference import check_features
from air_eval.models.layers.encoders import Words
from air_eval.models.layers.reasoning import DEFAULT_STEPS
from air_eval.models.model import Model, Shape
from air_eval.models.registry import Entry, find_model
from air_eval.runtime.devices import seed_torch


@dataclass(frozen=True)
class Setup:
    model: Model
    card: Card
    words: Vocabulary
    answers: Vocabulary


def set_up(
    name: str,
    preset: str,
    changes: Mapping[str, Any],
    seed: int,
    data: Dataset,
    validation: Dataset | None,
    human: Dataset | None,
    glove: PathLike | None,
    folder: Path,
    quiet: bool,
) -> Setup:
    if seed < 0:
        raise AirError(f"The seed is {seed}. Give one of 0 or more.")
    entry = find_model(name)
    words = Vocabulary.of_words(data.questions)
    vectors = read_glove(Path(glove), words.codes) if glove else {}
    if vectors and "word_size" in entry.setting_names():
        changes = {"word_size": len(next(iter(vectors.values()))), **changes}
    settings, recipe = entry.configure(preset, changes)

    counts = data.answer_counts()
    if not counts:
        raise AirError("None of the training questions has an answer. Train on a split that has them.")
    answers = Vocabulary.of_answers(counts, recipe.max_answers)
    steps = max(1, data.programs.longest) if data.programs else DEFAULT_STEPS
    shape = Shape(len(words), len(answers), data.images.channels, steps)
    seed_torch(torch.device("cpu"), seed)
    model = entry.build(settings, shape)
    _check(entry, model, data, validation, human)
    if vectors:
        _initialise_words(model, words, vectors)

    card = Card(
        model=entry.name,
        preset=preset,
        settings=entry.used(msgspec.to_builtins(settings)),
        recipe=recipe,
        seed=seed,
        shape=shape,
        words=words.entries,
        answers=answers.entries,
        dataset=data.format,
        **locate(data.images, folder),
    )
    for other in filter(None, (validation, human)):
        check_features(other.images, card.feature_kind, shape.channels, card.feature_settings, "this run")
    if not quiet:
        size = sum(parameter.numel() for parameter in model.parameters())
        log.info(f"{entry.name}: {size:,} parameters, {len(data):,} questions, {len(answers):,} answers.")
        if rare := counts.total() - sum(counts[answer] for answer in answers.entries):
            log.warning(
                f"{rare:,} answers are not among the {len(answers):,} commonest, and add no answer loss."
            )
        if unanswered := data.answers.count(None):
            log.warning(f"{unanswered:,} training questions have no answer, and add no answer loss.")
        if vectors:
            log.info(f"GloVe has {len(vectors):,} of the {len(words) - len(SPECIAL_WORDS):,} words.")
        if model.needs_programs:
            _count_targets(data)
    return Setup(model, card, words, answers)


def _check(
    entry: Entry, model: Model, data: Dataset, validation: Dataset | None, human: Dataset | None
) -> None:
    kinds = ("object", "grid") if entry.features == "any" else (entry.features,)
    if data.images.kind not in kinds and not (entry.features == "grid" and data.images.grid):
        raise AirError(
            f"{data.images.path}: holds {data.images.kind} features, and {entry.name} takes"
            f" {' or '.join(kinds)} features. `air_eval.list_models()` lists what each model takes."
        )
    if model.needs_programs and data.programs is None:
        raise AirError(f"{entry.name} learns from the steps' regions. Give GQA's training `scene_graphs=`.")
    if model.teacher() and human is None:
        raise AirError(
            f"{entry.name} learns from people's attention. Give `human=`, from a study that has it."
        )
    if human is not None and not model.teacher():
        raise AirError(
            f"{entry.name} does not use people's attention. Leave out `human=`, or train updown-han."
        )
    if validation is not None and not validation.answer_counts():
        raise AirError("None of the validation questions has an answer. Validate on a split that has them.")
    if validation and (seen := len(_asked(data) & _asked(validation))):
        log.warning(f"{seen:,} validation questions are also training questions. Check `questions=`.")
    if human and validation and (shared := len(set(human.question_ids) & set(validation.question_ids))):
        log.warning(f"{shared:,} validation questions have human maps that {entry.name} learns from.")


def _asked(data: Dataset) -> set[tuple[str, str, str]]:
    """Ids alone will not do: CLEVR numbers each split from 0."""
    return set(zip(data.question_ids, data.image_ids, data.questions))


def _initialise_words(model: Model, words: Vocabulary, vectors: Mapping[str, np.ndarray]) -> None:
    known = torch.from_numpy(np.stack(list(vectors.values())))
    for table in (module.weight.data for module in model.modules() if isinstance(module, Words)):
        if table.shape[1] != known.shape[1]:
            raise AirError(
                f"The GloVe vectors have {known.shape[1]} numbers, and the model's words have"
                f" {table.shape[1]}. Leave word_size unset, or give another file."
            )
        table *= known.square().mean().sqrt()  # the words that GloVe lacks start at its scale
        table[words.look_up(vectors).tolist()] = known


def _count_targets(data: Dataset, sample: int = 2000) -> None:
    """Say how many steps give no attention target, from evenly spaced questions: all would take minutes."""
    assert data.programs is not None
    rows = np.arange(0, len(data), -(-len(data) // sample))
    steps = aimed = 0
    for part in np.array_split(rows, -(-len(rows) // 32)):
        boxes = data.images.read([data.image_ids[row] for row in part]).boxes
        lengths, _, targets = data.programs.take(part, torch.from_numpy(boxes))
        steps, aimed = steps + int(lengths.sum()), aimed + int((targets.sum(2) > 0).sum())
    log.info(
        f"In {len(rows):,} training questions, {steps - aimed:,} of {steps:,} steps have no region that a"
        " proposal overlaps. Such steps add no attention loss."
    )
