"""`hpc up`, `down` and `status`."""

import signal
import sys
from typing import TYPE_CHECKING

import click

from packhorse.cli import show
from packhorse.cli.parsing import command, json_flag, on_cluster, option
from packhorse.client.cluster import Cluster
from packhorse.model import forms
from packhorse.model.errors import Unavailable, not_built
from packhorse.model.values import plural
from packhorse.protocol.home import Home

if TYPE_CHECKING:
    from packhorse.client.local import LocalCluster


def _local() -> "LocalCluster":
    if sys.platform != "linux":
        raise not_built(f"A cluster on {sys.platform}", "an agent for that system")
    from packhorse.client.local import LocalCluster

    return LocalCluster()


@command("up")
@option(
    "--nodes", forms.INTEGER, "Make N nodes on this machine, node1 to nodeN, to try things out."
)
@option("--cores", forms.INTEGER, "Cores of each node, even beyond the hardware; 0 for its own.")
@option("--sockets", forms.INTEGER, "Sockets of each node; 0 for the machine's NUMA nodes.")
@click.option("--foreground", is_flag=True, help="Stay until interrupted, then stop the cluster.")
@click.option("--listen", hidden=True)
@click.option("--store", hidden=True)
@click.option("--engine", hidden=True)
def up(
    nodes: int | None,
    cores: int | None,
    sockets: int | None,
    foreground: bool,
    listen: str | None,
    store: str | None,
    engine: str | None,
) -> None:
    """Start the cluster on this machine, or the parts of it that are missing.

    The options are remembered for the next time.
    """
    for flag, value, feature in (
        ("--listen", listen, "access over the network"),
        ("--store", store, "other databases"),
        ("--engine", engine, "other engines"),
    ):
        if value is not None:
            raise not_built(flag, feature)
    local = _local()
    local.up(nodes=nodes, cores=cores, sockets=sockets)
    stop_signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    if foreground:
        signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    found = Cluster(home=Home().root).nodes()
    size = f"{plural(len(found), 'node')}, {plural(sum(node.cores for node in found), 'core')}"
    click.echo(f"The cluster is up: {size}.")
    if foreground:
        while not signal.sigtimedwait(stop_signals, 0.5):
            if not local.is_up():
                raise Unavailable("head-gone", "The head has stopped.", "`hpc up` restarts it.")
        local.down()


@command("down")
def down() -> None:
    """Stop the cluster on this machine. Tasks that are running start again after `hpc up`."""
    click.echo("The cluster is down." if _local().down() else "No cluster was running.")


@command("status")
@json_flag
@on_cluster
def status(cluster: Cluster, as_json: bool) -> None:
    """Show the head, the nodes and how much work there is."""
    info = cluster.status()
    if as_json:
        show.json(info)
        return
    head = info.head
    click.echo(f"Head: {head.name}, Packhorse {head.version}, pid {head.pid}, {head.url}")
    jobs = ", ".join(f"{count:,} {state}" for state, count in info.job_counts.items())
    click.echo(f"Jobs: {jobs or 'none'}\n")
    show.table(
        ("Node", "State", "Health", "Cores", "In use", "Sockets", "Agent pid"),
        (
            (n.name, n.state, n.health, n.cores, n.cores_in_use, n.sockets, n.pid or "unreachable")
            for n in info.nodes
        ),
    )
