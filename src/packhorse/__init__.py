"""Packhorse: a cluster job scheduler. What this module exports is the public Python API."""

import importlib

__version__ = "0.1.0"

TYPE_CHECKING = False  # As typing's, which is slow to import.
if TYPE_CHECKING:
    from packhorse.client.public import *  # noqa: F403
else:
    # Loaded on first use: commands and runners import this package too, and must start quickly.
    def __getattr__(name):
        public = importlib.import_module("packhorse.client.public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
        raise AttributeError(f"module 'packhorse' has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
