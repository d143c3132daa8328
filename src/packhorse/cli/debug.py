"""`hpc debug`: the debugger in a terminal, and for editors."""

from collections.abc import Sequence
from typing import Any

import click

from packhorse.cli import flags
from packhorse.cli.parsing import command
from packhorse.debug.launch_config import LaunchConfig
from packhorse.model.errors import InvalidInput, not_built


@command("run")
@flags.spec_flags(LaunchConfig)
@flags.command_line
def run(command: Sequence[str], **given: Any) -> None:
    """Run a program and its arguments under the debugger. `run` may be left out."""
    if not command:
        raise InvalidInput("no-command", "No program is named.", "Try `hpc debug -n 2 ./program`.")
    LaunchConfig(program=command[0], args=list(command[1:]), **flags.changes(LaunchConfig, given))
    raise not_built("hpc debug", "its core")


@command("dap")
def dap() -> None:
    """Speak the Debug Adapter Protocol on standard input and output, for an editor."""
    raise click.ClickException("Not yet.")
