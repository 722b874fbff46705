"""AiR-D's folders of human attention maps (Chen et al. 2020), as H-Tot, H-Cor and H-Inc with time bins."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from air_eval.attention.maps import Maps, SourceInfo
from air_eval.errors import AirError, log
from air_eval.formats.arrays import read_arrays
from air_eval.gaze.groups import group_info, group_names
from air_eval.sources.keyed import Request, keyed_shards
from air_eval.sources.source import Shard, Source

MAPS_FOLDER = "AiR-D"
_GROUP_FOLDERS = {"Tot": "fixmaps", "Cor": "fixmaps_corr", "Inc": "fixmaps_incorr"}
INFO = SourceInfo("human", "time", ("0–1 s", "1–2 s", "2–3 s"))


def find_root(path: Path) -> Path | None:
    return next((p for p in (path, path / MAPS_FOLDER) if (p / "aggregated_maps").is_dir()), None)


def read(path: Path, request: Request) -> list[Source] | None:
    root = find_root(path)
    if root is None:
        return None
    from air_eval.datasets.air_d.answers import find_responses
    from air_eval.grading.answers import read_answers

    request.require_no_geometry(path)
    request = replace(request, grid="stored")
    responses = find_responses(root)
    answers = read_answers(responses, request.catalog) if responses else None
    sources = []
    names = group_names(request.name)
    for group, folder in _GROUP_FOLDERS.items():
        name = names[group]
        whole = _shards(root / "aggregated_maps" / folder, request, required=group == "Tot")
        if whole is None:
            log.warning(f"{root}: {folder} has no map of the study's questions, so there is no {name}.")
            continue
        shards, left_out = list(whole[0]), whole[1]
        for frame in range(len(INFO.frame_labels)):
            folders = (root / parent / f"{folder}_{frame}s" for parent in ("temporal_maps", "temporal_map"))
            binned = next(filter(None, (_shards(f, request, required=False) for f in folders)), None)
            shards += [partial(_as_frame, frame, shard) for shard in (binned[0] if binned else ())]
        info = group_info(INFO, group)
        sources.append(
            Source(
                name,
                str(path),
                shards,
                info,
                answers,
                left_out,
                siblings=(*names.values(),),
                left_out_ids=whole[2],
            )
        )
    return sources


def _shards(
    folder: Path, request: Request, *, required: bool
) -> tuple[Iterable[Shard], dict[str, int], dict[str, list[str]]] | None:
    if not required and not any(file.stem in request.catalog.rows for file in folder.glob("*.png")):
        return None
    if not folder.is_dir():
        raise AirError(f"{folder}: is missing. Unpack the whole of AiR-D.")
    return keyed_shards(read_arrays(folder), folder, request)


def _as_frame(frame: int, shard: Shard) -> list[Maps]:
    return [replace(maps, frame=frame) for maps in shard()]
