"""`air correlate`: does better attention go with better answers?"""

import pandas as pd

from air_eval.analysis.summaries import Summaries
from air_eval.errors import log
from air_eval.reporting.escape import file_stem
from air_eval.reporting.text import frame_to_csv
from air_eval.study.results import load_index, load_source, require_metric, require_sources
from air_eval.study.study import StudyLike, open_study

COLUMNS = (
    *("source", "operation", "n", "r", "p", "low", "high", "p_holm", "rho", "rho_p"),
    *("images", "metric", "performance", "marks", "signature"),
)


def correlations_file(metric: str) -> str:
    return "correlations.csv" if metric == "air_e" else f"correlations-{file_stem(metric)}.csv"


def correlate(study: StudyLike, *, metric: str = "air_e", seed: int = 0) -> pd.DataFrame:
    """Correlate attention with performance for each source that has answers, on all its own questions.

    A row is a source and an operation: `n` questions on so many `images`; Pearson's `r` with its `p`,
    95% interval `low`, `high` and `p_holm` (adjusted over the source's operations); Spearman's `rho`
    and `rho_p`. A study on disk gets it as `correlations.csv`, or `correlations-METRIC.csv`.
    """
    study = open_study(study)
    require_sources(study)
    summaries = Summaries(load_index(study), seed)
    answered = [load_source(study, summaries.index, n) for n, s in study.sources.items() if s.performance]
    sources = require_metric(metric, answered)
    unanswered = [n for n, s in study.sources.items() if not s.performance and s.info.kind == "model"]
    if not answered:
        log.warning("No source has answers, so there is nothing to correlate. Score one with --answers.")
    elif unanswered:
        log.warning("Left out for having no answers: %s.", ", ".join(unanswered))
    if lacking := [source.name for source in answered if metric not in source.scores]:
        log.warning("Left out for not being scored with --metric %s: %s.", metric, ", ".join(lacking))
    rows = [
        {"source": source.name, "operation": operation, **row, "metric": metric}
        | {
            "performance": source.performance_kind,
            "marks": ", ".join(source.marks),
            "signature": study.signature,
        }
        for source in sources
        for operation, row in summaries.correlation(source, source.questions, metric).to_dict("index").items()
    ]
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    if study.path:
        study.publish("", {correlations_file(metric): frame_to_csv(table).encode()})
    return table
