"""Very many short calls to a service that stays loaded on the nodes. Its exports are public."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from packhorse.soa.public import *  # noqa: F403
else:
    # Loaded on first use, so that a broker has no code that could load a pickle.
    def __getattr__(name):
        if name == "__all__" or name == "common" or name[0].isupper():
            return getattr(importlib.import_module("packhorse.soa.public"), name)
        raise AttributeError(f"module 'packhorse.soa' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
