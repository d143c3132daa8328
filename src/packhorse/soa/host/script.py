"""What a host has of its client's script.

Each piece of common data has its own copy of the script's globals, as they were when it was sent.
But a class exists once, so that `isinstance` holds, and loading it again overwrites its methods
and attributes. So each piece keeps a *view* of those, and a call sees that of the first it uses.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_View = dict[str, Any]


@dataclass(slots=True)
class Loaded:
    value: Any
    definitions: dict[str, Any]
    views: dict[type, _View]


class Script:
    def __init__(self) -> None:
        # There `pickle`, and so `multiprocessing`, looks for the script's names.
        sys.modules["__main__"] = module = ModuleType("__main__")
        self._names = vars(module)
        self._shown: dict[type, _View] = {}
        self._settled: set[type] = set()  # For this call.
        self.begin_call = self._settled.clear

    def load(self, load: Callable[[], tuple[Any, dict[str, Any]]]) -> Loaded:
        """It leaves the classes that it knew as they were."""
        for kind in list(self._shown):
            self._save(kind)
        value, definitions = load()
        views = {each: dict(vars(each)) for each in definitions.values() if isinstance(each, type)}
        for kind, view in views.items():
            self._show(kind, self._shown.get(kind, view))
        return Loaded(value, definitions, views)

    def use(self, loaded: Loaded) -> Any:
        self._names.update(loaded.definitions)
        for kind, view in loaded.views.items():
            if kind not in self._settled and self._shown[kind] is not view:
                self._save(kind)
                self._show(kind, view)
            self._settled.add(kind)
        return loaded.value

    def _save(self, kind: type) -> None:
        """Calls may have changed it."""
        self._shown[kind].clear()
        self._shown[kind].update(vars(kind))

    def _show(self, kind: type, view: _View) -> None:
        self._shown[kind] = view
        for name in vars(kind).keys() | view.keys():
            with suppress(AttributeError, TypeError):
                if name not in view:
                    delattr(kind, name)
                elif name not in vars(kind) or vars(kind)[name] is not view[name]:
                    setattr(kind, name, view[name])
