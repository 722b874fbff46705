"""The report's account of its inputs: the data, and each source."""

from collections.abc import Sequence

import numpy as np

from air_eval.analysis.results import Results
from air_eval.reporting.escape import without_folders
from air_eval.reporting.notes import counted, performance_meaning
from air_eval.reporting.result_tables import source_row
from air_eval.reporting.table import Block, Cell, Table
from air_eval.study.study import Study


def is_gqa(study: Study) -> bool:
    return study.manifest.dataset == "gqa"


def synthetic_notes(study: Study) -> list[str]:
    mistaken_for = ", not GQA's" * is_gqa(study)
    note = f"Synthetic data: generated scenes and questions{mistaken_for}."
    return [note] * study.manifest.conventions.synthetic


def is_constant(study: Study) -> np.ndarray:
    return (study.plan.regions_per_step == 0) & (study.plan.terms_per_step > 0)


def constant_notes(study: Study) -> list[str]:
    """Says so if steps have a score that no attention can change."""
    count, protocol = int(is_constant(study).sum()), study.manifest.settings.get("protocol")
    also = " and of own step" * any(record.step_maps for record in study.sources.values())
    note = (
        f"{f'Under the {protocol} protocol ' if protocol else ''}{counted(count, 'step')} with no region "
        f"{'scores a constant. It is' if count == 1 else 'score a constant. They are'} "
        f"in the means of AiR-E{also}, and in those of no other metric."
    )
    return [note] * bool(count)


def sources_table(study: Study, sources: Sequence[Results]) -> Table:
    rows = []
    for source in sources:
        record, info = study.sources.get(source.name), source.info
        frames = f"{record.frames} ({info.frame_kind})" if record and record.frames else None
        settings = "; ".join(f"{key}: {without_folders(value)}" for key, value in info.settings.items())
        performance = performance_meaning(source)
        origin = source.origin or "made for this report"
        values = [
            int(source.questions.sum()),
            info.kind,
            info.group or None,
            origin,
            frames,
            performance,
            settings or None,
        ]
        rows.append(source_row(source, [Cell(value) for value in values]))
    columns = ["questions", "kind", "group", "from", "frames", "performance", "settings"]
    return Table(
        "What each source is, and how many questions it has a score on.",
        "Source",
        columns,
        [Block("", rows)],
        "Sources",
        [row.meaning for row in rows if row.meaning],
        study.signature,
    )
