"""The installed commands."""

import gc


def _run(name: str) -> None:
    # Start-up makes no garbage, and collecting would add a tenth to its time.
    gc.disable()
    try:
        from packhorse.cli import main

        main.installed(name)(prog_name=name)
    except KeyboardInterrupt:
        raise SystemExit("\nAborted!") from None  # As click does, once it is loaded.


def hpc() -> None:
    _run("hpc")


def job() -> None:
    _run("job")


def jobtemplate() -> None:
    _run("jobtemplate")


def cluscfg() -> None:
    _run("cluscfg")


def clusrun() -> None:
    _run("clusrun")
