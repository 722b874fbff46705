"""People as three sources: everyone, those who were right, and those who were wrong."""

GROUPS = ("Tot", "Cor", "Inc")


def group_names(name: str | None) -> dict[str, str]:
    return {group: f"{name or 'H'}-{group}" for group in GROUPS}
