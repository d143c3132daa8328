"""Asks this machine's loader which shared libraries a program needs."""

import re
import subprocess
from collections.abc import Mapping

_LINE = re.compile(r"^\s*(\S+) => (?:not found|(.+) \(0x[0-9a-f]+\))$", re.MULTILINE)


def linked(program: str, env: Mapping[str, str]) -> dict[str, str | None]:
    """The path of each by its name, or None for one that is missing. Empty without an `ldd`."""
    ours = {"LC_ALL": "C", "LD_LIBRARY_PATH": env.get("LD_LIBRARY_PATH", "")}
    try:
        listing = subprocess.run(["ldd", program], env=ours, input=b"", capture_output=True).stdout
    except FileNotFoundError:
        return {}
    return {name: path or None for name, path in _LINE.findall(listing.decode(errors="replace"))}
