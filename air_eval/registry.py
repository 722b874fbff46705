"""Things that are found by name, and that other packages may add to: metrics, data sets, models."""

import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from difflib import get_close_matches
from importlib import import_module
from typing import TypeVar

from air_eval.errors import AirError

T = TypeVar("T")


class Registry(MutableMapping[str, T]):
    """A study or a checkpoint records only a name, so nothing may take a built-in one's place.

    `modules` call `add_built_in` when imported. An entry point of `group` names a module of another package,
    which sets its own names when imported. Neither is imported before a name is asked for.
    """

    def __init__(self, kind: str, group: str, modules: Iterable[str] = ()) -> None:
        self.kind, self._group, self._modules = kind, group, tuple(modules)
        self._entries: dict[str, T] = {}
        self._built_in: set[str] = set()
        self._has_plugins = self._loads_plugins = False

    def add_built_in(self, name: str, entry: T, *also_reserved: str) -> None:
        self._entries[name] = entry
        self._built_in.update(map(_key, (name, *also_reserved)))

    def is_built_in(self, name: str) -> bool:
        """Whatever its case and punctuation."""
        self._import_built_ins()
        return _key(name) in self._built_in

    def require_free(self, *names: str) -> None:
        for name in filter(self.is_built_in, names):
            raise AirError(f"{name!r} is a built-in {self.kind}. Give yours a name of its own.")

    def find(self, name: str) -> T:
        return look_up(self, name, self.kind)

    def __setitem__(self, name: str, entry: T) -> None:
        """Setting a name of your own again replaces it, as when a notebook's cell is rerun."""
        self.require_free(name)
        self._import_plugins()
        if self._loads_plugins and name in self._entries:
            raise AirError(f"Two installed packages give a {self.kind} named {name!r}. Uninstall one.")
        self._entries[name] = entry

    def __delitem__(self, name: str) -> None:
        self.require_free(name)
        del self._entries[name]

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            self._import_built_ins()
        if name not in self._entries:
            self._import_plugins()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._import_built_ins()
        self._import_plugins()
        return iter(list(self._entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _import_built_ins(self) -> None:
        for module in self._modules:
            if module not in sys.modules:
                import_module(module)

    def _import_plugins(self) -> None:
        from importlib.metadata import entry_points

        if self._has_plugins or self._loads_plugins:
            return
        self._loads_plugins = True
        try:
            for point in entry_points(group=self._group):
                try:
                    import_module(point.module)
                except Exception as error:
                    raise AirError(
                        f"{point.module}, which adds a {self.kind}, cannot be loaded ({error})\n"
                        "Mend or uninstall its package."
                    ) from error
            self._has_plugins = True
        finally:
            self._loads_plugins = False


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        close = get_close_matches(name, table, n=3)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(table)}."
        raise AirError(f"There is no {kind} named {name!r}. {hint}")
    return table[name]


def _key(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
