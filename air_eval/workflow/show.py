"""`air show`: one question's steps, regions and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.reporting.file_names import distinct_stem
from air_eval.reporting.notes import warning_notes
from air_eval.reporting.steps_figure import can_animate, steps_animation, steps_figure
from air_eval.reporting.style import figure_bytes
from air_eval.reporting.views import QuestionView
from air_eval.study.manifest import Manifest
from air_eval.study.publishing import name_within, publish, require_outside, takes_results
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.loading import load_all, load_index, load_named
from air_eval.workflow.views import footnote, question_views

_FORMATS = (".png", ".pdf", ".svg")
_PHOTO_SIDE, _MAP_SIDE = 680, 256
_STEP_COLUMNS = [
    *("step", "depth", "operation", "attribute", "category", "regions", "stand_in", "no_region"),
    *("words", "is_mask"),
]


@dataclass(frozen=True)
class Shown:
    question: str
    answer: str
    steps: pd.DataFrame
    """step, depth, operation, attribute, category, regions, stand_in, no_region, words, is_mask.

    `regions` are boxes as x0, y0, x1, y1, and `is_mask` says which of them only bound a mask.
    """
    scores: pd.DataFrame
    """source, marks, step, air_e. If any source has step maps, also own_step, specificity, words and has_map.

    `words` are those whose map it is. `has_map` is None for a source without step maps.
    """
    paths: list[Path]
    """The files written: the figure, then any animation."""
    figure: Figure = field(repr=False)
    warnings: list[str]
    answers: list[str]
    """All that are accepted. `answer` is the first."""
    tags: dict[str, str]
    replies: dict[str, str]
    """What each source wrote, for those that have a reply."""

    def _repr_png_(self) -> bytes:
        return figure_bytes(self.figure, "png", 110)


def _scores(view: QuestionView) -> pd.DataFrame:
    rows = []
    for source in view.sources:
        for step, score in enumerate(source.scores):
            row = {"source": source.name, "marks": ", ".join(source.marks), "step": step, "air_e": score}
            row |= {"words": "", "has_map": source.own_maps[step] is not None if source.own_maps else None}
            if source.own_maps and (own := source.own_maps[step]):
                row |= {"own_step": own.own_step, "specificity": own.specificity, "words": own.words}
            rows.append(row)
    of_step_maps = ["own_step", "specificity", "words", "has_map"] * view.has_step_maps
    return pd.DataFrame(rows, columns=["source", "marks", "step", "air_e", *of_step_maps])


def _steps(study: Study, code: int, view: QuestionView) -> pd.DataFrame:
    own = study.steps_of(np.array([code]))
    texts = own[["operation", "attribute", "category", "no_region", "words"]].astype("string").fillna("")
    regions = [step.regions for step in view.steps]
    return own.assign(
        **texts,
        regions=[shapes.bounds.tolist() for shapes in regions],
        is_mask=[shapes.is_mask.tolist() for shapes in regions],
    )[_STEP_COLUMNS]


def _write_into_study(
    study: Study, seen: Manifest, question_id: str, contents: dict[str, bytes]
) -> list[Path]:
    named = {f"show/{distinct_stem(question_id)}{ending}": content for ending, content in contents.items()}
    publish(study, seen, "", named)
    return [study.folder / name for name in named]


def show(
    study: StudyLike,
    question_id: str,
    *,
    sources: Sequence[str] | None = None,
    out: PathLike | None = None,
    animate: bool = False,
    replace: bool = False,
    images: PathLike | None = None,
) -> Shown:
    """Draw `question_id` of a `study`, with a column per step and a row for each of the `sources`.

    By default, those are all that attend to it. `replace` overwrites a different file at `out`.

    The figure goes to `out` (.png, .pdf or .svg), or else to `show/` in a study on disk. `animate`
    adds a GIF beside it, of the sources that have time bins, glimpses or step maps. `images` is the folder
    of photos, if they have moved.
    """
    study = open_study(study, images=images)
    seen = study.manifest
    ending = ".png" if out is None else Path(out).suffix
    if ending.lower() not in _FORMATS:
        raise AirError(f"{out}: a figure's name must end in {', '.join(_FORMATS)}.")
    sources = [sources] if isinstance(sources, str) else sources
    codes, index = study.codes([question_id]), load_index(study)
    chosen = load_named(study, index, sources) if sources else load_all(study, index, only=codes[0])
    if sources and (lacking := [source.name for source in chosen if not source.attended[codes[0]]]):
        raise AirError(
            f"{', '.join(lacking)}: no attention for question {question_id!r}. Choose another source."
        )
    chosen = [source for source in chosen if source.attended[codes[0]]]
    (view,) = question_views(study, chosen, codes, photo_side=_PHOTO_SIDE, map_side=_MAP_SIDE, frames=animate)
    if animate and not can_animate(view):
        raise AirError(
            f"No source has kept time bins, glimpses or step maps for question {question_id!r}. "
            "Leave out `animate=True`."
        )
    foot = footnote(study, chosen)
    figure, paths = steps_figure(view, foot), []
    study.require_unchanged(seen)
    if out is not None or takes_results(study):
        contents = {ending: figure_bytes(figure, ending[1:].lower())}
        if animate:
            contents[".gif"] = steps_animation(view, foot)
        if out is None:
            paths = _write_into_study(study, seen, view.question_id, contents)
        else:
            by_path = {Path(out).with_suffix(ending): data for ending, data in contents.items()}
            paths = list(by_path)
            if name_within(study, Path(out)).startswith("show/"):
                publish(study, seen, "", {name_within(study, path): data for path, data in by_path.items()})
            else:
                require_outside(study, Path(out))
                files.write_files(by_path, replace)
    elif animate:
        raise AirError("The animation cannot be saved in this study. Give `out=`.")
    return Shown(
        view.text,
        view.answers[0] if view.answers else "",
        _steps(study, codes[0], view),
        _scores(view),
        paths,
        figure,
        warning_notes(chosen),
        list(view.answers),
        dict(view.tags),
        {source.name: source.reply.text for source in view.sources if source.reply},
    )
