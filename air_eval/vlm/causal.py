"""Does the model use a step's regions? Hide them, and separately as much area elsewhere."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.statistics import correlations, mean_intervals, paired_differences
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike
from air_eval.formats.journal import open_journal
from air_eval.grading.rules import rule_of
from air_eval.progress import track
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv, to_latex, to_markdown
from air_eval.runtime.outputs import refuse_existing
from air_eval.sources.source import list_reasons
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.doubts import warn_of_misfits, warn_of_overlap
from air_eval.vlm.hiding import elsewhere, hidden
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, Method
from air_eval.vlm.outputs import count_steps, describe, write_into
from air_eval.vlm.photos import Photo, gather_photos, step_scores
from air_eval.vlm.reading import Reading
from air_eval.vlm.replies import CUT_OFF, THINKING, count_unanswered

FILES = ("causal.csv", "causal.md", "causal.tex", "causal-steps.csv")
RIGHT_ANSWER, OWN_ANSWER = "the right answer", "the model's own answer"
PROBABILITIES = ("intact", "regions_hidden", "elsewhere_hidden")
_ADVICE = {THINKING: "a model that does not think", CUT_OFF: "an `instruction=` that asks for a single word"}


class Trial(msgspec.Struct):
    """One step, with the answer's probability on each of three versions of the photo."""

    question_id: str
    step: int
    air_e: float
    area: float
    intact: float
    regions_hidden: float
    elsewhere_hidden: float


class Tried(msgspec.Struct):
    """The work on one photo."""

    outcomes: list[Trial | str]
    """For each step of its questions, the trial or the reason why there is none."""
    no_answers: list[str | None]
    """For each question whose answer is followed, why the reply on the intact photo holds none."""


@dataclass(frozen=True)
class CausalCheck:
    steps: pd.DataFrame
    """The fields of `Trial`, image_id and operation. `area` is the share of the photo that was hidden."""
    summary: pd.DataFrame
    """Per operation: n (steps), images, the three mean probabilities, `effect` (elsewhere − regions) with
    low, high and p, and Pearson's `r` between a step's AiR-E and its effect, with r_low and r_high."""
    left_out: dict[str, int]
    """Questions, by reason."""
    steps_left_out: dict[str, int]
    settings: dict[str, str]
    signature: str
    warnings: tuple[str, ...]
    probability_of: str
    """The right answer or, if no question of the study has one, the model's own on the intact photo."""

    def files(self) -> dict[str, bytes]:
        rows = [
            Row(
                row.operation,
                [
                    *map(Cell, (row.n, row.images, row.intact, row.regions_hidden, row.elsewhere_hidden)),
                    Cell(row.effect, row.low, row.high),
                    Cell(row.r, row.r_low, row.r_high),
                ],
            )
            for row in self.summary.itertuples()
        ]
        unscored = int(self.steps["air_e"].isna().sum())
        table = Table(
            f"Mean probability of {self.probability_of} with a step's regions hidden, and with as much area "
            f"hidden elsewhere, over {count_steps(self.steps)}.",
            "Operation",
            ["Steps", "Photos", "Intact", "Regions hidden", "Elsewhere hidden", "Effect", "r"],
            [Block("", rows)],
            notes=[
                "The effect is elsewhere minus regions; r is its correlation with the step's AiR-E. "
                f"The 95% intervals resample photos. Under {MIN_IMAGES} photos there are none, and no r.",
                *[f"r leaves out {unscored:,} steps whose map is empty."] * bool(unscored),
                *self.warnings,
                f"Questions left out: {list_reasons(self.left_out)}.",
                f"Steps left out: {list_reasons(self.steps_left_out)}.",
                describe(self.settings),
            ],
            signature=self.signature,
        )
        texts = (
            frame_to_csv(self.summary),
            to_markdown(table, intervals=True),
            to_latex(table, intervals=True),
            frame_to_csv(self.steps),
        )
        return {name: text.encode() for name, text in zip(FILES, texts)}


def causal_check(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike | None = None,
    *,
    method: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    limit: int | None = None,
    replace: bool = False,
    **loading: Any,
) -> CausalCheck:
    """How the probability of the right answer changes when regions are hidden.

    In a study with no right answers, that of the model's own answer on the intact photo is followed.
    `method` makes the map whose AiR-E is set against that change, and `seed` places the area elsewhere.
    With `out`, the tables are written to that folder, and an interrupted run resumes. `model`, `study`,
    `batch_size`, `limit` and `replace` are as in `attend_pretrained`; `loading` goes to `load_pretrained`.
    """
    method = method or DEFAULT_METHOD
    if method not in METHODS:
        raise AirError(f"The causal check has no method {method!r}. Choose from: {', '.join(METHODS)}.")
    study, folder = open_study(study), None if out is None else Path(out)
    refuse_existing([folder / name for name in FILES] if folder else [], replace)
    photos, left_out = gather_photos(study, limit, need_regions=True)
    adapter = as_adapter(model, **loading)
    adapter.check_method(METHODS[method])
    settings = adapter.settings | {"method": method, "seed": str(seed)}
    misfits = warn_of_overlap(adapter, photos).warnings + warn_of_misfits(adapter, photos, method)
    trials = _Trials(adapter, study, METHODS[method], seed, batch_size)
    with open_journal(folder and folder / "causal", settings, replace) as journal:
        tried = [
            journal.remember(trials.key(photo), Tried, partial(trials.on_photo, photo))
            for photo in track(photos, "Hiding regions")
        ]
        _, warnings = count_unanswered([reason for one in tried for reason in one.no_answers])
        outcomes = [outcome for one in tried for outcome in one.outcomes]
        skipped = dict(Counter(outcome for outcome in outcomes if isinstance(outcome, str)))
        done = [msgspec.structs.asdict(outcome) for outcome in outcomes if isinstance(outcome, Trial)]
        if not done:
            advice = next((_ADVICE[reason] for reason in _ADVICE if reason in skipped), "more questions")
            raise AirError(f"No step could be checked ({list_reasons(skipped)}). Use {advice}.")
        if skipped:
            log.warning("Left out steps: %s.", list_reasons(skipped))
        steps = study.steps[["question_id", "image_id", "step", "operation"]].merge(pd.DataFrame(done))
        check = CausalCheck(
            steps,
            _summarise(steps),
            left_out,
            skipped,
            settings,
            study.signature,
            misfits + warnings,
            trials.followed,
        )
        if folder:
            write_into(folder, check.files())
    return check


class _Trials:
    def __init__(
        self, adapter: Adapter, study: Study, method: Method, seed: int, batch_size: int | None
    ) -> None:
        self.adapter, self.study, self.method, self.seed = adapter, study, method, seed
        self.batch_size = batch_size
        self.steps = study.steps.groupby("question_id")
        # One kind for the whole study, as a table that mixed the two would mean nothing.
        self.followed = RIGHT_ANSWER if any(study.catalog.accepted) else OWN_ANSWER

    def key(self, photo: Photo) -> str:
        stand_ins = [self.steps.get_group(one)["stand_in"].tolist() for one in photo.question_ids]
        return f"{photo.key_with_regions} {stand_ins} {self.followed}"

    def on_photo(self, photo: Photo) -> Tried:
        readings = photo.read(self.adapter, self.method.extras, self.batch_size)
        outcomes = [outcome for pair in enumerate(readings) for outcome in self._on_question(photo, *pair)]
        followed = [
            one for one, right in zip(readings, photo.answers) if right or self.followed == OWN_ANSWER
        ]
        return Tried(outcomes, [reading.no_answer for reading in followed])

    def _on_question(self, photo: Photo, index: int, intact: Reading) -> Iterator[Trial | str]:
        question_id, picture, right = photo.question_ids[index], photo.picture(), photo.answers[index]
        if self.followed == OWN_ANSWER and intact.answer:
            right = (intact.answer,)
        # Only what the model sees counts, or a centre crop would hide the control for free.
        visible = intact.layout.visible_pixels(picture.size)
        masks = [
            one.paint(photo.scene_size, picture.size) & visible for one in self.study.shapes(question_id)
        ]
        steps = list(self.steps.get_group(question_id).itertuples())
        free = visible & ~np.any([mask & (not step.stand_in) for mask, step in zip(masks, steps)], axis=0)
        rng = np.random.default_rng([self.seed, zlib.crc32(question_id.encode())])
        scores = step_scores(self.study, question_id, self.method.maps(intact)[0])

        def probability(mask: np.ndarray) -> float:
            image = self.adapter.encode(hidden(picture, mask))
            # The intact reply's spelling must still count where another answer has overtaken it.
            return self.adapter.probability(
                image, photo.questions[index], right, intact.tokens, rule_of(self.study.catalog)
            )

        before = intact.probability
        if self.followed == OWN_ANSWER and right:
            before = probability(np.zeros_like(visible))

        tried: dict[bytes, tuple[float, float]] = {}
        for step, mask, score in zip(steps, masks, scores.tolist()):
            area = int(mask.sum())
            if not right:
                yield (
                    "no right answer" if self.followed == RIGHT_ANSWER else intact.no_answer or "empty reply"
                )
            elif intact.no_answer == THINKING:
                yield THINKING
            elif step.stand_in:
                yield "absent object"
            elif area == 0:
                yield "no region in view"
            elif area > free.sum():
                yield "too little room elsewhere"
            else:
                if (key := mask.tobytes()) not in tried:
                    tried[key] = probability(mask), probability(elsewhere(area, free, rng))
                trial = Trial(question_id, step.step, score, area / mask.size, before, *tried[key])
                yield THINKING if np.isnan(tried[key]).any() else trial


def _summarise(steps: pd.DataFrame) -> pd.DataFrame:
    images, operations = steps["image_id"], steps["operation"]
    control, treated = steps["elsewhere_hidden"], steps["regions_hidden"]
    effects = paired_differences(control, treated, images, operations, total=True)
    means = {
        name: mean_intervals(steps[name], images, operations, total=True)["mean"] for name in PROBABILITIES
    }
    r = pd.concat(correlations(steps["air_e"], control - treated, images, by) for by in (operations, None))
    summary = effects[["n", "images"]].assign(
        **means, effect=effects["difference"], **effects[["low", "high", "p"]]
    )
    summary = summary.assign(r=r["r"].where(r["images"] >= MIN_IMAGES), r_low=r["low"], r_high=r["high"])
    return summary[summary["n"] > 0].rename_axis("operation").reset_index()
