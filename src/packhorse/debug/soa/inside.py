"""What the client and each host do just before they come under the debugger."""

import importlib
import sys
import threading

_BROKERS_THREADS = ("packhorse-session", "packhorse-host")


def in_client() -> None:
    _spare_brokers_threads()
    importlib.import_module("packhorse.debug.soa.sessions").take_over()


def in_host() -> None:
    _spare_brokers_threads()
    importlib.import_module("packhorse.soa.host.program")  # It is slower once it is traced.
    # A function is sent without its file, and debugpy sets no breakpoint in one that is absent.
    vars(sys.modules["pydevd_file_utils"])["exists"] = lambda path: True


def _spare_brokers_threads() -> None:
    """A stopped client's calls must still go out, and a stopped host give back its others.

    debugpy stops every thread, except while it is in our code or a few libraries.
    """
    start = threading.Thread.start

    def start_marked(self: threading.Thread) -> None:
        if self.name in _BROKERS_THREADS:
            vars(self).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
        start(self)

    threading.Thread.start = start_marked  # type: ignore[method-assign]
