"""`hpc completion` and `hpc shims`: fitting the commands into a user's shell."""

from pathlib import Path

import click
from click.shell_completion import get_completion_class

from packhorse.cli import main
from packhorse.cli.parsing import command
from packhorse.model.errors import InvalidInput, WrongState


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(shell: str) -> None:
    """Print the script that completes commands and flags.

    For bash, put this in ~/.bashrc: eval "$(hpc completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    for group in (main.hpc, main.job, main.cluscfg):
        name = str(group.name)
        click.echo(completer(group, {}, name, f"_{name.upper()}_COMPLETE").source())


@command("shims")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def shims(directory: Path) -> None:
    """Write `task` into DIRECTORY, for scripts that call it by that name.

    It is not installed with the rest, since other programs have the same name.
    """
    from packhorse.client.local import write_commands

    shim = directory / "task"
    try:
        if shim.exists() and b"-m packhorse task" not in shim.read_bytes():
            raise WrongState("exists", f"{shim} is another program.", "Choose another directory.")
        write_commands(directory, ["task"])
    except OSError as error:
        raise InvalidInput("no-file", f"Cannot write {shim}: {error.strerror}.") from None
    click.echo(f"Wrote {shim}.")
