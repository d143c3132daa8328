"""The agent process. `hpc up` and `hpc join` start it."""

import argparse
import logging
import os
import socket
from pathlib import Path

import psutil
import uvloop

from packhorse import __version__
from packhorse.agent import cgroup, control, linux
from packhorse.agent.dial import Dialer
from packhorse.agent.hardware import Hardware, processor
from packhorse.agent.link import Link, told_to_stop
from packhorse.agent.memory import MemoryLimits
from packhorse.agent.pool import Pool, kill_all
from packhorse.agent.sampling.sampler import Sampler
from packhorse.agent.setting import Setting
from packhorse.agent.spool import Spool
from packhorse.agent.work import Work
from packhorse.model.machine import Machine
from packhorse.protocol import identity
from packhorse.protocol.address import Address
from packhorse.protocol.home import Home
from packhorse.protocol.options import Membership, load, options_of

log = logging.getLogger(__name__)


async def _clear_predecessor(mark: str, groups_note: Path) -> None:
    """Kill what an earlier agent of this node left, so that a rerun is never a second copy."""
    noted = list(map(Path, groups_note.read_text().splitlines())) if groups_note.exists() else []

    def left() -> set[int]:
        every = psutil.process_iter(["environ"])
        marked = {p.pid for p in every if (p.info["environ"] or {}).get(control.MARK) == mark}
        return marked.union(*map(cgroup.members, noted)) - {os.getpid()}

    await kill_all(left)
    for group in noted:
        cgroup.remove(group)


async def _serve(arguments: argparse.Namespace) -> None:
    home, node = Home(arguments.home), arguments.node
    membership = load(home.membership, Membership)
    head = membership.head if membership else Address(home.url)
    spool = Spool(home.spool(node))
    groups_note = home.spool(node) / "cgroups"
    await _clear_predecessor(spool.identity, groups_note)
    unified, legacy = (p and p / f"packhorse-{spool.identity}" for p in cgroup.own())
    groups = [group for group in (unified, legacy) if group]
    groups_note.write_text("\n".join(map(str, groups)))
    limits = MemoryLimits(unified, legacy)

    linux.become_subreaper()
    pool = Pool(spool, node, {}, unified, legacy, limits)
    # Of the agents that share the head's machine, the first has its GPUs.
    is_first = bool(membership) or "head" in arguments.roles
    hardware = Hardware(options_of(home), shared=arguments.shared, owns_gpus=is_first)
    machine = Machine(
        socket.gethostname(),
        hardware.sockets,
        hardware.memory_mb,
        hardware.gpus,
        identity.mac_addresses(),
        identity.smbios_guid(),
        limits.enforced,
        __version__,
        arguments.roles,
        processor(),
    )
    work = Work(spool, pool, Setting(home, node, hardware, head))
    sampler = Sampler(pool, node, has_gpus=hardware.has_real_gpus, runs_commands=True)
    link = Link(Dialer(head), node, machine, work, sampler)
    if await link.serve_until(told_to_stop()):
        log.error("The head has removed this node. `hpc join` with a new token brings it back.")
        home.membership.unlink(missing_ok=True)
    for group in groups:
        cgroup.remove(group)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home")
    parser.add_argument("node")
    parser.add_argument("roles", nargs="*", help="for a node of the head's own machine")
    parser.add_argument("--shared", action="store_true", help="other agents use the same CPUs")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_serve(parser.parse_args()))


if __name__ == "__main__":
    main()
