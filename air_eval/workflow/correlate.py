"""`air correlate`: does better attention go with better answers?"""

from pathlib import Path
from typing import Any

import pandas as pd

from air_eval.analysis.confounds import Confounds
from air_eval.analysis.metrics import STEP_METRICS, metric_names, of_whole_maps
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.summaries import Summaries
from air_eval.errors import log
from air_eval.formats.files import PathLike, write_files
from air_eval.reporting.escape import file_stem
from air_eval.reporting.notes import performance_meaning, undefined_notes, warning_notes
from air_eval.reporting.text import frame_to_csv
from air_eval.study.publishing import name_within, publish, require_outside, takes_results
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.baselines import fixed_maps, tally_of
from air_eval.workflow.loading import load_index, load_source, require_metric, require_sources
from air_eval.workflow.result_frames import Correlations

_ADJUSTED = {name: f"adjusted_{name}" for name in ("n", "r", "p", "low", "high", "p_holm")}
COLUMNS = (
    *("source", "operation", "n", "r", "p", "low", "high", "p_holm", "rho", "rho_p"),
    *("images", "metric", "performance", "marks", "signature", "p_independent", "warnings"),
    *(*_ADJUSTED.values(), "held_fixed"),
)


def correlations_file(metric: str) -> str:
    return "correlations.csv" if metric == "air_e" else f"correlations-{file_stem(metric)}.csv"


def _confounds(study: Study, index: StepIndex, metric: str) -> Confounds:
    metrics = of_whole_maps(metric_names([metric]))
    center = tally_of(study, fixed_maps(study, "center"), metrics)
    return Confounds(index, dict(zip(metrics, center.values.T)), study.tags["type"])


def _rows(
    study: Study, summaries: Summaries, source: Results, confounds: Confounds, metric: str
) -> list[dict[Any, Any]]:
    for note in undefined_notes(summaries.index, [source], metric) + warning_notes([source]):
        log.warning(note)
    about = {
        "source": source.name,
        "metric": metric,
        "performance": source.performance_kind,
        "marks": ", ".join(source.marks),
        "signature": study.signature,
        "warnings": " ".join(source.info.warnings),
    }
    table = summaries.correlation(source, source.questions, metric)
    adjusted = summaries.adjusted_correlation(source, source.questions, confounds, metric)
    table = table.join(adjusted.rename(columns=_ADJUSTED))
    return table.reset_index(names="operation").assign(**about).to_dict("records")


def correlate(
    study: StudyLike,
    *,
    metric: str = "air_e",
    seed: int = 0,
    out: PathLike | None = None,
    replace: bool = False,
) -> pd.DataFrame:
    """Correlate attention with performance for each source that has answers, on all its own questions.

    A row is a source of `study` and an operation, or `all`: `n` questions on so many `images`; Pearson's `r`
    of the `metric` with its `p`, 95% interval `low`, `high` and `p_holm` (adjusted over the source's
    operations); Spearman's `rho` and `rho_p`. These p-values are clustered by image; `p_independent` is the
    AiR paper's. `adjusted_r`, with columns of its own, holds fixed what `held_fixed` names of the regions'
    size, the `center` score and the question's type. `seed` fixes the resamples.

    The table is written to `out`, over a different file only with `replace`, or else to the study's
    `correlations.csv` or `correlations-METRIC.csv`: see `attrs["path"]`.
    """
    study = open_study(study)
    seen = study.manifest
    require_sources(study)
    answered = [name for name, record in study.sources.items() if record.performance]
    scored = require_metric(study, metric, answered)
    unanswered = [n for n, s in study.sources.items() if not s.performance and s.info.kind == "model"]
    if not answered:
        log.warning("No source has answers, so there is nothing to correlate. Score one with `answers=`.")
    elif unanswered:
        log.warning("Left out for having no answers: %s.", ", ".join(unanswered))
    if lacking := [name for name in answered if name not in scored]:
        why = (
            "having no step maps"
            if metric in STEP_METRICS
            else f'not being scored with `metrics=["{metric}"]`'
        )
        log.warning(f"Left out for {why}: {', '.join(lacking)}.")
    summaries = Summaries(load_index(study), seed)
    confounds = _confounds(study, summaries.index, metric)
    rows, meanings = [], {}
    for name in scored:  # One is in memory at a time.
        source = load_source(study, summaries.index, name)
        rows += _rows(study, summaries, source, confounds, metric)
        meanings[name] = performance_meaning(source)
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    study.require_unchanged(seen)
    path, content = None, frame_to_csv(table).encode()
    if out is not None and name_within(study, Path(out)) != correlations_file(metric):
        require_outside(study, path := Path(out))
        write_files({path: content}, replace)
    elif takes_results(study):
        path = study.folder / correlations_file(metric)
        publish(study, seen, "", {path.name: content})
    table.attrs = {"path": path and str(path), "performance": meanings}
    return Correlations.of(table, study)
