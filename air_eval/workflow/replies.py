"""`air replies`: what a model's replies mention, where they look, and what they make up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from air_eval.analysis.hallucination import PREDICTORS, detection, hallucination_rates
from air_eval.analysis.replies import Findings, ReplyStatistics, WordSums
from air_eval.analysis.results import Results, StepIndex
from air_eval.errors import AirError, log
from air_eval.reporting.notes import warning_notes
from air_eval.study.reply_files import REPLIES, VOCABULARY, WORDS
from air_eval.study.source_files import table_file
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.inventory import synthetic_notes
from air_eval.workflow.loading import load_index, load_source


@dataclass(frozen=True)
class Replies(Findings):
    """Every table begins with the column `source`. `low` and `high` bound a 95% interval."""

    notes: list[str]
    signature: str


def replies(study: StudyLike, *, sources: Sequence[str] | None = None, seed: int = 0) -> Replies:
    """Analyse the text that models wrote, for the `sources` of a `study`, or for all that have replies.

    It gives the share of steps that are mentioned, attention on the evidence by position in the text, how
    right answers differ from wrong ones and, if the study has a vocabulary, the hallucinated objects.
    `seed` fixes the resamples behind the intervals.
    """
    study = open_study(study)
    seen = study.manifest
    named = [sources] if isinstance(sources, str) else list(dict.fromkeys(sources or ()))
    names = named or [name for name in study.sources if has_replies(study, name)]
    silent = [name for name in named if not has_replies(study, name)]
    if silent or not names:
        raise AirError(
            f"{silent[0] if silent else 'The study'} has no replies. Score a file that `air_eval.attend()` "
            "wrote with `generate=True`."
        )
    index = load_index(study)
    loaded = [load_source(study, index, name) for name in names]
    found = findings_of(study, index, loaded, seed)
    study.require_unchanged(seen)
    for warning in (warnings := warning_notes(loaded)):
        log.warning(warning)
    return Replies(**vars(found), notes=[*warnings, *synthetic_notes(study)], signature=study.signature)


def has_replies(study: Study, name: str) -> bool:
    return table_file(name, REPLIES) in study.source(name).files


def findings_of(study: Study, index: StepIndex, sources: Sequence[Results], seed: int) -> Findings:
    each = {source.name: _tables(study, index, source, seed) for source in sources}

    def joined(key: str) -> pd.DataFrame:
        parts = {name: tables[key] for name, tables in each.items() if key in tables}
        if not parts:
            return pd.DataFrame({"source": []}, dtype=object)
        return pd.concat(parts, names=["source"]).reset_index(level=0).reset_index(drop=True)

    return Findings(**{key: joined(key) for key in Findings.__annotations__})


def _tables(study: Study, index: StepIndex, source: Results, seed: int) -> dict[str, pd.DataFrame]:
    parts = study.extra_parts(source.name, REPLIES, ["question", "words", "is_cut_off"])
    written = pa.concat_tables(parts).to_pandas().sort_values("question")
    questions, steps = written["question"].to_numpy(), study.mentions(source.name)
    parts = study.extra_parts(source.name, WORDS, ["question", "word", "evidence", "shuffled", "on_image"])
    words = WordSums(questions, written["words"].to_numpy(), (part.to_pandas() for part in parts))
    statistics = ReplyStatistics(index, written, steps, words, source.right, seed)
    summary = {
        "marks": ", ".join(source.marks),
        "replies": len(questions),
        "images": len(np.unique(index.image[questions])),
        "cut_off": int(written["is_cut_off"].sum()),
        "mean_words": written["words"].mean(),
    }
    tables = {
        "summary": pd.DataFrame([summary]),
        "mentioned": statistics.mentioned(),
        "positions": statistics.positions(),
    }
    left_out = statistics.left_out()
    if np.isfinite(source.right[questions]).any():
        tables["outcomes"] = statistics.outcomes()
    else:
        left_out = {(table, what): count for (table, what), count in left_out.items() if table != "outcomes"}
        left_out["outcomes", "replies that were not graded"] = len(questions)
    if vocabulary := study.manifest.conventions.vocabulary:
        objects, stored = study.objects(source.name), study.extra(source.name, VOCABULARY)
        if objects is not None and stored and set(stored["object"].to_pylist()) == set(vocabulary):
            tables["hallucination"] = hallucination_rates(objects, questions, index.image, seed)
            tables["detection"] = detection(objects, index.image, seed)
            left_out["detection", "later mentions of an object"] = int((objects["mentions"] - 1).sum())
            for name, count in objects[list(PREDICTORS)].isna().sum().items():
                left_out["detection", f"objects with no value of {name}"] = count
        else:
            why = "replies that were scored before the study had this vocabulary; score them again"
            left_out["hallucination", why] = len(questions)
    elif study.manifest.dataset == "coco":
        left_out["hallucination", "replies in a study with no vocabulary; decompose it again"] = len(
            questions
        )
    rows = [(*key, count) for key, count in left_out.items() if count]
    return tables | {"left_out": pd.DataFrame(rows, columns=["table", "what", "count"])}
