"""The baselines that every report shows, whether or not the study holds them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from air_eval.analysis.metrics import metric_names
from air_eval.analysis.results import Results, StepIndex
from air_eval.attention.maps import Maps, SourceInfo
from air_eval.formats import files
from air_eval.reporting.escape import without_folders
from air_eval.study.kept_maps import KeptBlock, whole_blocks
from air_eval.study.manifest import SourceRecord
from air_eval.study.source_files import maps_file, proposals_file
from air_eval.study.study import Study
from air_eval.workflow.baselines import fixed_maps, handed_on, tally_of, tally_of_shards
from air_eval.workflow.source_writer import Tally


def default_baselines(
    study: Study, index: StepIndex, metrics: Sequence[str] = (), only: int | None = None
) -> list[Results]:
    """`center`, and `proposals` for each detector behind the sources, under names that no source has.

    `only` is the one question that is needed. The others may then lack scores.
    """
    metrics = metric_names(metrics)
    if {"center", "proposals"} & study.sources.keys():
        only = None  # Whether a stored one stands for ours shows only on all questions.

    def results(baseline: str, tally: Tally, users: list[str], is_alone: bool) -> Results:
        name = baseline
        if name in study.sources or not is_alone:
            name += f" of {users[0]}" if users else " baseline"
        while name in study.sources:
            name += " (automatic)"
        warnings = dict.fromkeys(text for user in users for text in handed_on(study, baseline, user))
        info = SourceInfo("baseline", warnings=tuple(map(without_folders, warnings)))
        source = Results.unanswered(index, name, info, dict(zip(metrics, tally.values.T)), tally.has_map)
        return replace(source, baseline=baseline, made_from=tuple(users))

    blocks = (maps for maps in fixed_maps(study, "center") if only is None or only in np.asarray(maps.codes))
    center, detectors = tally_of(study, blocks, metrics), _detectors(study, metrics, only)
    return [
        results("center", center, [], is_alone=True),
        *(results("proposals", tally, users, len(detectors) == 1) for tally, users in detectors),
    ]


def _detectors(study: Study, metrics: list[str], only: int | None) -> list[tuple[Tally, list[str]]]:
    """The scores of equal weights on each detector's boxes, and the sources that have those boxes."""
    detectors: list[tuple[Tally, list[str]]] = []
    users_of: dict[bytes, list[str]] = {}
    records = [one for one in study.sources.values() if one.uses_boxes and one.info.kind != "baseline"]
    kept = {record.name: blocks for record in records if (blocks := _kept_boxes(study, record))}
    # The sources of a sweep have the very same boxes, which need scoring once.
    digests = {name: _digest(blocks) for name, blocks in kept.items()}
    for name, digest in digests.items():
        if digest not in users_of:
            blocks = kept[name]
            # Several detectors are told apart on all questions.
            if only is not None and len(set(digests.values())) == 1:
                blocks = [block for block in blocks if only in block.questions.unpack()]
            tally = tally_of_shards(
                study, [partial(_equal_weights, study, block) for block in blocks], metrics
            )
            users_of[digest] = next((users for other, users in detectors if other.absorb(tally)), [])
            if not users_of[digest]:
                detectors.append((tally, users_of[digest]))
        users_of[digest].append(name)
    return detectors


def _kept_boxes(study: Study, record: SourceRecord) -> list[KeptBlock]:
    """The blocks of `Study.proposals`, still packed, so that each worker unpacks its own."""
    blocks = []
    for file in (maps_file(record.name), proposals_file(record.name)):
        if file in record.files:
            with files.reading(study.folder / file, "a study's maps"):
                blocks += [block for block in whole_blocks(study.folder / file) if block.boxes]
    return blocks


def _digest(blocks: list[KeptBlock]) -> bytes:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(msgspec.msgpack.encode((block.questions, block.boxes, block.box_set)))
    return digest.digest()


def _equal_weights(study: Study, block: KeptBlock) -> list[Maps]:
    assert block.boxes and block.box_set
    with files.reading(study.folder, "a study's maps"):
        questions, boxes, box_set = (own.unpack() for own in (block.questions, block.boxes, block.box_set))
    # No message can name one of these questions, and looking up millions of ids takes seconds.
    return [
        Maps([""] * len(questions), np.ones(block.values.shape, np.uint8), boxes, box_set, codes=questions)
    ]
