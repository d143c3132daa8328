"""The cloud-init file that makes a freshly imaged machine join a cluster."""

import shlex
import textwrap
from collections.abc import Sequence
from pathlib import PurePosixPath

_SCRIPT_PATH = "/root/packhorse-join"
_TRIES, _PAUSE_S = 120, 15

_FILE = """\
#cloud-config
# Joins a Packhorse cluster at first boot. It holds a join token, so keep it from other eyes.
{packages}write_files:
  - path: {path}
    permissions: "0700"
    content: |
{script}
runcmd:
  - [{path}]
"""
_SCRIPT = """\
#!/bin/sh
set -eu
umask 022
{install}# The network, or the head, may not be there yet.
for try in $(seq {tries}); do
    if {variable} {join}; then
        rm -- "$0"
        exit
    fi
    sleep {pause_s}
done
exit 1"""


def user_data(python: str, variable: str, arguments: Sequence[str], install: str = "") -> bytes:
    """`variable` is NAME=TOKEN, and `arguments` are those of `hpc join`.

    `python` is an interpreter with Packhorse on the new machine. With `install`, which is for pip,
    its virtual environment is made first.
    """
    steps = [
        ["python3", "-m", "venv", str(PurePosixPath(python).parent.parent)],
        [python, "-m", "pip", "install", "--", install],
    ]
    script = _SCRIPT.format(
        install="".join(f"{shlex.join(step)}\n" for step in steps if install),
        tries=_TRIES,
        pause_s=_PAUSE_S,
        variable=variable,
        join=shlex.join([python, "-P", "-m", "packhorse", "join", *arguments, "--service"]),
    )
    packages = "packages: [python3-venv]\n" if install else ""
    indented = textwrap.indent(script, " " * 6)
    return _FILE.format(packages=packages, path=_SCRIPT_PATH, script=indented).encode()
