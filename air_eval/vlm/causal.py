"""Does the model use a step's regions? Hide them, and separately as much area elsewhere."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from PIL.Image import Image

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.statistics import correlations, mean_intervals, paired_differences
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike
from air_eval.grading.rules import Right, rule_of
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv, to_latex, to_markdown
from air_eval.runtime.outputs import leaders_journal, refuse_existing
from air_eval.runtime.spreading import spread, this_crew
from air_eval.sources.source import list_reasons
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter, Encoded, Posed
from air_eval.vlm.doubts import warn_of_misfits, warn_of_overlap
from air_eval.vlm.feed import Feed, stored_result
from air_eval.vlm.hiding import elsewhere, hidden
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, Method
from air_eval.vlm.outputs import count_steps, describe, write_into
from air_eval.vlm.packing import packed
from air_eval.vlm.photos import Photo, gather_photos, read_photos, step_scores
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


@spread
def causal_check(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike | None = None,
    *,
    method: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    cache: float | None = None,
    limit: int | None = None,
    replace: bool = False,
    **loading: Any,
) -> CausalCheck:
    """How the probability of the right answer changes when regions are hidden.

    In a study with no right answers, that of the model's own answer on the intact photo is followed.
    `method` makes the map whose AiR-E is set against that change, and `seed` places the area elsewhere.
    With `out`, the tables are written to that folder, and an interrupted run resumes. `model`, `study`,
    `batch_size`, `cache`, `limit` and `replace` are as in `attend_pretrained`.
    `loading` goes to `load_pretrained`. Under torchrun, the processes share the photos.
    """
    method = method or DEFAULT_METHOD
    if method not in METHODS:
        raise AirError(f"The causal check has no method {method!r}. Choose from: {', '.join(METHODS)}.")
    study, folder = open_study(study), None if out is None else Path(out)
    crew = this_crew()
    crew.lead(refuse_existing, [folder / name for name in FILES] if folder else [], replace)
    photos, left_out = gather_photos(study, limit, need_regions=True)
    adapter = as_adapter(model, **loading)
    adapter.check_method(METHODS[method])
    settings = adapter.settings | {"method": method, "seed": str(seed)}
    misfits = warn_of_overlap(adapter, photos).warnings + warn_of_misfits(adapter, photos, method)
    with leaders_journal(folder and folder / "causal", settings, replace) as journal:
        with Feed(adapter, batch_size, cache) as feed:
            trials = _Trials(feed, study, METHODS[method], seed)
            feed.finish(
                journal, photos, trials.key, trials.on_photos, "Hiding regions", METHODS[method].extras
            )
        if not crew.leads:
            return crew.told()
        tried = [stored_result(journal, trials.key(photo), Tried) for photo in photos]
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
    return crew.tell(check)


class _Version(NamedTuple):
    """A photo with a part hidden, and a question about it."""

    intact: Image
    mask: np.ndarray
    question: str
    right: Right
    reply: tuple[int, ...]
    """On the intact photo. Its spelling must still count where another answer has overtaken it."""
    fills: list[tuple[Trial, str]]
    """The fields that take its probability."""

    def picture(self) -> Image:
        return hidden(self.intact, self.mask)


class _Trials:
    def __init__(self, feed: Feed, study: Study, method: Method, seed: int) -> None:
        self.feed, self.study, self.method, self.seed = feed, study, method, seed
        self.steps = study.steps.groupby("question_id")
        # One kind for the whole study, as a table that mixed the two would mean nothing.
        self.followed = RIGHT_ANSWER if any(study.catalog.accepted) else OWN_ANSWER

    def key(self, photo: Photo) -> str:
        stand_ins = [self.steps.get_group(one)["stand_in"].tolist() for one in photo.question_ids]
        return f"{photo.key_with_regions} {stand_ins} {self.followed}"

    def on_photos(self, photos: list[Photo], images: list[Encoded]) -> list[Tried]:
        feed, tried = self.feed, [Tried([], []) for _ in photos]
        readings = read_photos(feed.adapter, photos, images, self.method.extras, feed.batch_size)
        images.clear()  # The versions need their memory.
        versions = (version for own in zip(photos, readings, tried) for version in self._on_photo(*own))
        batches = packed(versions, lambda _: 1, feed.batch_size)
        for fills, probability in feed.run(batches, self._ask, displace=False):
            for trial, name in fills:
                setattr(trial, name, probability)
        for one in tried:
            one.outcomes = [THINKING if _is_unknown(outcome) else outcome for outcome in one.outcomes]
        return tried

    def _ask(
        self, versions: list[_Version], images: list[Encoded]
    ) -> list[tuple[list[tuple[Trial, str]], float]]:
        posed = [Posed(image, [one.question], [one.right]) for one, image in zip(versions, images)]
        replies, rule = [one.reply for one in versions], rule_of(self.study.catalog)
        return list(
            zip(
                (one.fills for one in versions),
                self.feed.adapter.probabilities(posed, replies, rule, self.feed.batch_size),
            )
        )

    def _on_photo(self, photo: Photo, readings: list[Reading], tried: Tried) -> Iterator[_Version]:
        """Adds the photo's outcomes to `tried`. The versions' probabilities will complete its trials."""
        picture = photo.picture()
        for index, reading in enumerate(readings):
            yield from self._on_question(photo, picture, index, reading, tried.outcomes)
            if photo.answers[index] or self.followed == OWN_ANSWER:
                tried.no_answers.append(reading.no_answer)

    def _on_question(
        self, photo: Photo, picture: Image, index: int, intact: Reading, outcomes: list[Trial | str]
    ) -> list[_Version]:
        question_id, right = photo.question_ids[index], photo.answers[index]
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

        def version(mask: np.ndarray) -> _Version:
            return _Version(picture, mask, photo.questions[index], right, intact.tokens, [])

        # The probability of the model's own answer is not known yet.
        unhidden = {"intact": version(np.zeros_like(visible))} if self.followed == OWN_ANSWER else {}
        by_mask: dict[bytes, dict[str, _Version]] = {}
        for step, mask, score in zip(steps, masks, scores.tolist()):
            area = int(mask.sum())
            if not right:
                own = self.followed == OWN_ANSWER
                outcomes.append((intact.no_answer or "empty reply") if own else "no right answer")
            elif intact.no_answer == THINKING:
                outcomes.append(THINKING)
            elif step.stand_in:
                outcomes.append("absent object")
            elif area == 0:
                outcomes.append("no region in view")
            elif area > free.sum():
                outcomes.append("too little room elsewhere")
            else:
                if (key := mask.tobytes()) not in by_mask:
                    control = version(elsewhere(area, free, rng))
                    by_mask[key] = {"regions_hidden": version(mask), "elsewhere_hidden": control}
                trial = Trial(
                    question_id, step.step, score, area / mask.size, intact.probability, np.nan, np.nan
                )
                outcomes.append(trial)
                for name, one in (unhidden | by_mask[key]).items():
                    one.fills.append((trial, name))
        return [one for own in (unhidden, *by_mask.values()) for one in own.values() if one.fills]


def _is_unknown(outcome: Trial | str) -> bool:
    return isinstance(outcome, Trial) and bool(
        np.isnan([outcome.regions_hidden, outcome.elsewhere_hidden]).any()
    )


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
