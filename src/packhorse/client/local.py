"""Starts and stops a cluster on this machine: a head, and an agent for each node."""

import dataclasses
import fcntl
import os
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from packhorse.client import daemons
from packhorse.client.connection import Connection
from packhorse.client.daemons import Daemon
from packhorse.model.errors import InvalidInput, NotFound, Unavailable, WrongState
from packhorse.model.views import NodeInfo
from packhorse.protocol.home import Home, machine_name

_AGENT = "agent-"
_READY_WITHIN_S = 120.0
_MOST = {"nodes": 256, "cores": 4096, "sockets": 64}


@dataclass(frozen=True)
class _Options:
    nodes: int | None = None  # None for one node, named after the machine.
    cores: int = 0  # 0 for what the machine has, as with sockets.
    sockets: int = 0

    def node_names(self) -> list[str]:
        if self.nodes is None:
            return [machine_name()]
        return [f"node{number}" for number in range(1, self.nodes + 1)]


class LocalCluster:
    """The processes of the cluster whose state is in `home`: PACKHORSE_HOME by default."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home(home)
        self._head = Daemon(self._home, "head")

    def up(
        self, *, nodes: int | None = None, cores: int | None = None, sockets: int | None = None
    ) -> None:
        """Start whichever processes are missing, and return when the cluster takes jobs.

        The options are remembered. `nodes` makes that many agents, to try a cluster out, each
        with `cores` and `sockets`; 0 for those stands for what the machine has.
        """
        given = {"nodes": nodes, "cores": cores, "sockets": sockets}
        with self._alone():
            options = self._settle({name: n for name, n in given.items() if n is not None})
            write_commands(self._home.commands, ("hpc", "job", "cluscfg"))
            if not self._head.pid():
                self._head.start("packhorse.api.daemon", str(self._home.root))
            names = options.node_names()
            before = {agent.name for agent in self._running_agents()}
            agents = {name: self._start_agent(name, names, options) for name in names}
        try:
            self._await_ready(agents)
        except Unavailable:
            if not self._head.pid():
                # Those that were there before may have tasks to keep alive.
                daemons.stop([agent for agent in agents.values() if agent.name not in before])
            raise

    def down(self) -> bool:
        """Stop all of it. Running tasks are stopped, and run again after the next `up`.

        Returns whether anything was running.
        """
        if not self._home.pids.is_dir():
            return False
        with self._alone():
            agents = self._running_agents()
            was_running = bool(agents or self._head.pid())
            daemons.stop(agents)
            daemons.stop([self._head])
            return was_running

    def is_up(self) -> bool:
        """Whether the head is running."""
        return self._head.pid() is not None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        home = self._home
        try:
            for directory in (home.root, home.pids, home.logs, home.root / "nodes"):
                directory.mkdir(0o700, parents=True, exist_ok=True)
            lock = (home.root / "up.lock").open("w")
        except OSError as error:
            cause = f"Cannot keep the cluster's state in {home.root}: {error.strerror}."
            raise Unavailable("bad-home", cause, "Point PACKHORSE_HOME elsewhere.") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _running_agents(self) -> list[Daemon]:
        every = (Daemon(self._home, path.name) for path in self._home.pids.glob(f"{_AGENT}*"))
        return [agent for agent in every if agent.pid()]

    def _settle(self, given: dict[str, int]) -> _Options:
        for name, count in given.items():
            if not 0 <= count <= _MOST[name]:
                cause = f"The number of {name} is {count}, but must be from 0 to {_MOST[name]}."
                raise InvalidInput("bad-value", cause)
        path, saved = self._home.options, _Options()
        if path.exists():
            saved = msgspec.json.decode(path.read_bytes(), type=_Options)
        options = dataclasses.replace(saved, **given)
        if options != saved:
            running = {agent.name.removeprefix(_AGENT) for agent in self._running_agents()}
            reshaped = (options.cores, options.sockets) != (saved.cores, saved.sockets)
            if running and (reshaped or not running <= set(options.node_names())):
                raise WrongState(
                    "running-otherwise",
                    "The cluster is running with other nodes, and changing them stops their tasks.",
                    "Run `hpc down` first.",
                )
            _write_atomically(path, msgspec.json.encode(options), 0o600)
        return options

    def _start_agent(self, name: str, names: list[str], options: _Options) -> Daemon:
        agent = Daemon(self._home, _AGENT + name)
        if not agent.pid():
            arguments = [str(self._home.root), name]
            arguments += [f"--cores={options.cores}"] if options.cores else []
            arguments += [f"--sockets={options.sockets}"] if options.sockets else []
            arguments += ["--head"] if name == names[0] else []
            arguments += ["--shared"] if len(names) > 1 else []
            agent.start("packhorse.agent.daemon", *arguments)
        return agent

    def _await_ready(self, agents: dict[str, Daemon]) -> None:
        head = Connection(self._home.socket, _READY_WITHIN_S)
        give_up_at = time.monotonic() + _READY_WITHIN_S
        while True:
            waiting_for = [self._head]
            with suppress(Unavailable):
                nodes = {node.name: node.pid for node in head.get("/v1/nodes", list[NodeInfo])}
                waiting_for = [
                    a for name, a in agents.items() if nodes.get(name, 0) != (a.pid() or -1)
                ]
            if not waiting_for:
                break
            for daemon in waiting_for:
                if not daemon.pid() or time.monotonic() > give_up_at:
                    cause = f"The {daemon.name} did not start: {daemon.last_words()}"
                    raise Unavailable("did-not-start", cause, f"Its log is {daemon.log}.")
            time.sleep(0.02)
        # A node of earlier options would count as capacity that never comes.
        for name in nodes.keys() - agents.keys():
            if not nodes[name] and self._home.spool(name).is_dir():
                with suppress(NotFound):  # Another `up` was quicker.
                    head.send("DELETE", f"/v1/nodes/{name}")
                    shutil.rmtree(self._home.spool(name))


def write_commands(directory: Path, names: Iterable[str]) -> None:
    """Write scripts that run `hpc`, or `hpc NAME`, with this interpreter."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        words = [*daemons.python("packhorse"), *([] if name == "hpc" else [name])]
        script = f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'
        _write_atomically(directory / name, os.fsencode(script), 0o755)


def _write_atomically(path: Path, data: bytes, mode: int) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(data)
    draft.chmod(mode)
    draft.replace(path)
