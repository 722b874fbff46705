"""The report's section on what models wrote."""

from collections.abc import Sequence

from air_eval.analysis.results import Results
from air_eval.reporting.reply_figure import positions_figure
from air_eval.reporting.reply_tables import ReplyTables
from air_eval.reporting.result_tables import ResultTables
from air_eval.reporting.section import Section
from air_eval.study.study import Study
from air_eval.workflow.replies import findings_of, has_replies
from air_eval.workflow.views import footnote

_ABOUT = "What the models wrote, and where they looked as they wrote it. Each source is on its own replies."
_CAPTION = "Attention on the question's evidence, and on the image at all, by a word's position in the reply."


def reply_section(study: Study, layout: ResultTables, sources: Sequence[Results]) -> Section | None:
    writers = [source for source in sources if source.is_stored and has_replies(study, source.name)]
    if not writers:
        return None
    found = findings_of(study, layout.summaries.index, writers, layout.summaries.seed)
    figure = positions_figure(found.positions, writers, footnote(study, writers))
    figures = {"reply-positions": (figure, _CAPTION)} if figure else {}
    return Section("replies", "Replies", ReplyTables(layout, writers, found).by_stem(), _ABOUT, figures)
