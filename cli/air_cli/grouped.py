"""Help pages that list options in groups."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class Grouped(TyperCommand):
    """Gives each `rich_help_panel` a section. Typer does so only with Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                panel = getattr(parameter, "rich_help_panel", None)
                sections[panel or f"{parameter.param_type_name.capitalize()}s"].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
