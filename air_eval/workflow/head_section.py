"""The report's section on the sources that have a map for every head."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from air_eval.analysis.heads import rank_heads
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import ALL
from air_eval.reporting.file_names import distinct_stem
from air_eval.reporting.heads import best_heads_table, heads_figure
from air_eval.reporting.notes import counted, warning_notes
from air_eval.reporting.result_tables import ResultTables
from air_eval.reporting.section import Section
from air_eval.reporting.table import marked
from air_eval.reporting.text import frame_to_csv
from air_eval.study.study import Study
from air_eval.workflow.head_scores import has_heads, read_heads
from air_eval.workflow.views import footnote

_FOLDER = "heads"
_ABOUT = "Which heads attend to the regions? The other tables score the mean of all heads."


def head_section(
    study: Study, layout: ResultTables, sources: Sequence[Results]
) -> tuple[Section | None, dict[str, bytes]]:
    """With a CSV file of all heads for each source, which is too long for the page."""
    index, tables, figures, files = layout.summaries.index, {}, {}, {}
    for source in sources:
        if not (source.is_stored and source.questions.any() and has_heads(study.source(source.name))):
            continue
        rows, layers = read_heads(study, source.name)
        images = index.image[index.question[rows]]
        heads, best = rank_heads(layers, images, index.operation[rows], layout.summaries.seed)
        if len(layout.operations) == 1:
            heads, best = (own[own["operation"] != ALL] for own in (heads, best))
        name, stem = marked(source.name, source.marks), distinct_stem(source.name)
        steps = counted(int(np.isfinite(source.scores["air_e"]).sum()), "step")
        scored = f"{steps} of {counted(int(source.questions.sum()), 'question')} of {name}"
        table = best_heads_table(
            best, scored, [*warning_notes([source]), *layout.about_data], layout.signature
        )
        tables[f"best-heads-{stem}"] = replace(table, title=f"Best heads of {source.name}")
        figure = heads_figure(heads, best, name, footnote(study, [source]))
        figures[f"heads-{stem}"] = figure, f"Mean AiR-E of every head of {name}, by operation."
        files[f"{_FOLDER}/heads-{stem}.csv"] = frame_to_csv(heads).encode()
    return Section(_FOLDER, "Heads", tables, _ABOUT, figures) if tables else None, files
