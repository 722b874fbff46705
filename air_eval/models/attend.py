"""A checkpoint's attention on a study's questions, as one file for `score`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from functools import cache

import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.errors import AirError, gathering_doubts, log
from air_eval.formats.bundle import Attended, WrittenBundle, write_bundle
from air_eval.formats.features.store import open_features
from air_eval.formats.files import PathLike
from air_eval.grading.performance import mean_credit
from air_eval.models.batch import Output
from air_eval.models.checkpoint import Checkpoint, load_checkpoint
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.studies import pixel_dataset, study_dataset
from air_eval.models.inference import BATCH_SIZE, Inferred, prepare, probabilities
from air_eval.progress import track
from air_eval.runtime.outputs import bundle_path
from air_eval.runtime.spreading import spread, this_crew
from air_eval.study.step_keys import steps_keys
from air_eval.study.study import Study, StudyLike, open_study


@spread
def attend_checkpoint(
    checkpoint: PathLike,
    study: StudyLike,
    out: PathLike,
    features: PathLike | None = None,
    *,
    device: str = "auto",
    batch_size: int = BATCH_SIZE,
    limit: int | None = None,
    replace: bool = False,
    quiet: bool = False,
) -> WrittenBundle:
    """Write the maps, their frames and geometry, the answers, and the right answer's probability to `out`.

    The model of `checkpoint`, a file or a run's folder, answers the questions of `study`, `batch_size` at a
    time. `features` defaults to the store that the model was trained on, if the study is of the same data
    set. A model of SHAPES reads the study's pictures instead. `limit` takes the first questions only.
    `replace` overwrites `out`, and `quiet` hides the progress bar. `device` is `auto`, `cpu`, `cuda`,
    `cuda:N` or `mps`. Under torchrun, the processes share the batches.

    AiR-M's frames are also step maps, for each question whose operations it predicts as the study has them.
    """
    crew = this_crew()
    out = crew.lead(bundle_path, out, replace)
    if limit is not None and limit < 1:
        raise AirError(f"The limit must be at least 1, not {limit}.")
    with gathering_doubts() as doubts:
        loaded, study = load_checkpoint(checkpoint, device), open_study(study)
    card = loaded.card
    with gathering_doubts() as misfits:
        data = _dataset(loaded, study, features, None if limit is None else study.catalog.ids[:limit])
        batches, answer = prepare(loaded, data, batch_size)
    crew.agree(lambda: {"the study": study.manifest.digest})
    beyond = 0 if limit is None else max(0, len(study.catalog.ids) - limit)
    left_out = data.left_out | ({"beyond the limit": beyond} if beyond else {})
    codes, predictions = data.right_codes(card.answers), [""] * len(data)
    follows: Counter[bool] = Counter()
    keys = cache(lambda: steps_keys(study, data.question_ids))

    def attend(own: Sequence[np.ndarray]) -> Iterator[tuple[list[Attended], list[bool]]]:
        for result in answer(own):
            if result[2].attention is None:
                raise AirError(
                    f"{loaded.path}: {card.model} has no attention. `air_eval.predict()` gives its answers."
                )
            agree = _follows_the_study(result[2], study, [data.question_ids[row] for row in result[0]])
            yield list(_records(result, data, card.answers, codes)), agree

    parts = crew.share(batches, attend)
    if not crew.leads:
        return crew.told()

    def records() -> Iterator[Attended]:
        for (part, agree), rows in zip(parts if quiet else track(parts, "Attending", len(batches)), batches):
            follows.update(agree)
            for at, (row, record) in enumerate(zip(rows, part)):
                predictions[row] = record.answer or ""
                if agree and agree[at] and record.frames is not None:
                    yield with_fields(record, steps=list(record.frames), steps_key=keys()[row])
                else:
                    yield record

    settings = {"model": card.model, "preset": card.preset, "seed": card.seed, "epochs": card.epochs_trained}
    info = SourceInfo(
        frame_kind=loaded.model.frame_kind,
        frame_labels=loaded.model.frame_labels,
        settings={key: str(value) for key, value in settings.items()},
        warnings=(*doubts, *misfits),
    )
    write_bundle(out, records(), info)
    if follows[False] and not quiet:
        log.warning(
            f"{loaded.path}: predicts other operations than the study has for {follows[False]:,} of "
            f"{follows.total():,} questions. Those have frames, but no step maps."
        )
    return crew.tell(WrittenBundle(out, len(data), mean_credit(data.credit(predictions)), left_out))


def _dataset(loaded: Checkpoint, study: Study, features: PathLike | None, ids: list[str] | None) -> Dataset:
    if features := features or loaded.find_features(study.manifest.dataset):
        return study_dataset(study, open_features(features), ids)
    if loaded.card.feature_kind != "pixels":
        raise AirError(f"{loaded.path}: does not say where its features are. Give `features=`.")
    return pixel_dataset(study, ids)


def _follows_the_study(output: Output, study: Study, ids: list[str]) -> list[bool]:
    """Whether each question's predicted operations are its steps'. Empty unless each has a frame.

    A model that reasons another way may select another object first, so a shared beginning is not enough.
    """
    if output.operations is None or output.frames is None or output.frame_counts is None:
        return []
    plan, names = study.plan.take(study.codes(ids)), (None, *OPERATIONS)
    wanted = np.split(np.array(plan.operation_names)[plan.operations], plan.step_counts.cumsum()[:-1])
    predicted = zip(output.operations.argmax(-1).tolist(), output.frame_counts.tolist())
    return [
        [names[code] for code in own[:count]] == steps.tolist()
        for (own, count), steps in zip(predicted, wanted)
    ]


def _records(
    result: Inferred, data: Dataset, answers: list[str], codes: list[list[int] | None]
) -> Iterator[Attended]:
    """`codes` has, for each question, the places in `answers` of its right ones."""
    rows, batch, output = result
    assert output.attention is not None
    chances, whole = probabilities(output), output.attention.float().cpu().numpy()
    frames = None if output.frames is None else output.frames.float().cpu().numpy()
    used = [None] * len(rows) if output.frame_counts is None else output.frame_counts.tolist()
    boxes, counts = batch.boxes.cpu().numpy(), batch.present.sum(1).tolist()

    def shaped(maps: np.ndarray, image: int) -> np.ndarray:
        return maps.reshape(*maps.shape[:-1], *batch.grid) if batch.grid else maps[..., : counts[image]]

    for at, (row, image) in enumerate(zip(rows.tolist(), batch.image_of.tolist())):
        right = codes[row]
        yield Attended(
            question_id=data.question_ids[row],
            attention=shaped(whole[at], image),
            frames=None if frames is None else shaped(frames[at, : used[at]], image),
            boxes=None if batch.grid else boxes[image, : counts[image]],
            answer=answers[chances[at].argmax()],
            probability=None if right is None else min(1.0, float(chances[at, right].sum())),
        )
