"""People as three sources: everyone, those who were right, and those who were wrong."""

import msgspec

from air_eval.attention.maps import SourceInfo

_ALL_WERE_RIGHT = {"Tot": None, "Cor": True, "Inc": False}


def group_names(name: str | None) -> dict[str, str]:
    return {group: f"{name or 'H'}-{group}" for group in _ALL_WERE_RIGHT}


def group_info(info: SourceInfo, group: str) -> SourceInfo:
    return msgspec.structs.replace(info, all_were_right=_ALL_WERE_RIGHT[group])
