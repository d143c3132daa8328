"""A service for the tests. What they want to know of its runs, it notes in files."""

import atexit
import os
import time
from os import getpid  # noqa: F401 - it must not become an operation
from pathlib import Path

from packhorse.soa import common

if os.environ["PACKHORSE_NODE"] in os.environ.get("BROKEN_ON", ""):
    raise ImportError("no licence here")


def _note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


if NOTES := os.environ.get("NOTES"):
    _note(f"{NOTES}/loaded", os.getpid())
    atexit.register(_note, f"{NOTES}/unloaded", os.getpid())


def double(number):
    return 2 * number


def where():
    return os.environ["PACKHORSE_NODE"], os.getpid(), os.getuid()


def gated(value, gate="go"):
    """It returns once the file is there."""
    _note(f"{NOTES}/started", f"{value} {os.environ['PACKHORSE_NODE']} {os.getpid()}")
    while not Path(NOTES, gate).exists():
        time.sleep(0.01)
    return value


def deadly_at_13(number):
    if number == 13:
        _note(f"{NOTES}/deaths", number)
        os._exit(1)
    return number


def size_of(data, gate=""):
    return len(common(data) if isinstance(data, str) else data), gate and gated(0, gate)


def divide(a, b):
    return a / b


if "LOAD_GATE" in os.environ:
    gated("loading", os.environ["LOAD_GATE"])
