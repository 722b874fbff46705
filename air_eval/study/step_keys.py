"""Keys that tie a file's step maps to the steps that they were made for."""

from collections.abc import Iterable
from itertools import islice
from zlib import crc32

from air_eval.columns import to_arrow
from air_eval.study.decomposition_files import STEPS
from air_eval.study.study import Study


def steps_keys(study: Study, question_ids: Iterable[str]) -> list[str]:
    """For each question, a digest of its steps' names in their order. Regions do not enter it.

    Bundles store these keys, so how they are made must never change.
    """
    codes = study.codes(question_ids)
    table = study.table(STEPS, ["operation", "words", "attribute", "category"])
    columns = table.take(to_arrow(study.plan.step_rows(codes))).to_pydict().values()
    names = (
        f"{op}\t{words or ''}\t{attribute or ''}\t{kind or ''}"
        for op, words, attribute, kind in zip(*columns)
    )
    counts = study.plan.step_counts[codes].tolist()
    return [format(crc32("\n".join(islice(names, count)).encode()), "08x") for count in counts]
