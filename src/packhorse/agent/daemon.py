"""The agent process. `hpc up` starts it."""

import argparse
import asyncio
import logging
import os
import signal
from pathlib import Path

import psutil
import uvloop

from packhorse.agent import cgroup, control, linux
from packhorse.agent.hardware import Hardware
from packhorse.agent.link import Link
from packhorse.agent.pool import Pool, kill_all
from packhorse.agent.spool import Spool
from packhorse.protocol.account import own_account
from packhorse.protocol.home import Home

_SHUTDOWN_GRACE_S = 2.0
# Where the fork server finds this package and its libraries.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


async def _clear_predecessor(mark: str, group_note: Path) -> None:
    """Kill what an earlier agent of this node left, so that a rerun is never a second copy."""
    noted = group_note.read_text() if group_note.exists() else ""

    def left() -> set[int]:
        every = psutil.process_iter(["environ"])
        marked = {p.pid for p in every if (p.info["environ"] or {}).get(control.MARK) == mark}
        return (marked | cgroup.members(Path(noted)) if noted else marked) - {os.getpid()}

    await kill_all(left)
    if noted:
        cgroup.remove(Path(noted))


async def _serve(options: argparse.Namespace) -> None:
    home, node = Home(options.home), options.node
    spool = Spool(home.spool(node))
    group_note = home.spool(node) / "cgroup"
    await _clear_predecessor(spool.identity, group_note)
    parent_group = cgroup.own()
    group = parent_group and parent_group / f"packhorse-{spool.identity}"
    group_note.write_text(str(group or ""))

    linux.become_subreaper()
    env = {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}
    pool = Pool(spool, node, {**env, **own_account(), control.MARK: spool.identity}, group)
    hardware = Hardware(options.cores, options.sockets, shared=options.shared)
    link = Link(home, node, hardware, spool, pool, options.head)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(link.serve())
        await stop.wait()
        await link.leave(_SHUTDOWN_GRACE_S)
        serving.cancel()
    if group:
        cgroup.remove(group)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home")
    parser.add_argument("node")
    parser.add_argument("--cores", type=int)
    parser.add_argument("--sockets", type=int)
    parser.add_argument("--head", action="store_true", help="it stands for the head's machine")
    parser.add_argument("--shared", action="store_true", help="other agents use the same CPUs")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_serve(parser.parse_args()))


if __name__ == "__main__":
    main()
