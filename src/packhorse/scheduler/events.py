"""What nodes do: connect, report, fall silent, get lost."""

from collections.abc import Collection

from packhorse.model.errors import NotFound, WrongState
from packhorse.model.journal import Closed, Closure, Report
from packhorse.model.records import NodeRecord, Verdict
from packhorse.model.states import TaskState
from packhorse.scheduler import grants, leases
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node
from packhorse.scheduler.results import LeaseUpdate
from packhorse.scheduler.state import Assign, Confirm, Recall, State, Welcome


def node_connected(state: State, record: NodeRecord, held: Collection[int]) -> None:
    """Reconcile with an agent that has the journals of the leases in `held`."""
    known = state.nodes.get(record.name)
    if known and known.record.sockets == record.sockets and known.record.groups == record.groups:
        node = known
        state.set_connected(node, False)
    else:
        if known:
            node_lost(state, known.name)
        node = state.nodes[record.name] = Node(record)
    if not known or known.record != record:
        state.changes.nodes[node.name] = record

    missing = [lease for lease in node.leases.values() if lease.id not in held]
    for lease in missing:
        if record.epoch != node.record.epoch or lease.offset:
            LeaseUpdate(state, lease).apply([Closed(Closure.LOST)])
        elif lease.recalled:
            LeaseUpdate(state, lease).apply([Closed(Closure.DONE)])
    node.record = record

    state.set_connected(node, True)
    state.send(node, Welcome({i: lease.offset for i, lease in node.leases.items() if i in held}))
    for lease in node.leases.values():
        if lease.id not in held:
            state.send(node, Assign(lease))  # It never arrived.
        if lease.recalled:
            state.send(node, Recall(lease))


def node_disconnected(state: State, name: str) -> None:
    """Its tasks go on, and it gets no new ones until it is back or lost."""
    state.set_connected(state.nodes[name], False)


def reported(state: State, name: str, report: Report) -> None:
    node = state.nodes[name]
    lease = node.leases.get(report.lease)
    if lease is None or report.start != lease.offset:
        return  # Late news of a lease that was taken back, or news heard before.
    lease.offset = report.end
    LeaseUpdate(state, lease).apply(report.entries)
    if lease.id not in node.leases:
        state.send(node, Confirm(lease.id))


def node_lost(state: State, name: str) -> None:
    """Take everything back from a node that has been silent for too long."""
    node = state.nodes[name]
    state.set_connected(node, False)
    for job in [state.jobs[job_id] for job_id in sorted(node.jobs)]:
        _detach_slots(state, job, name)
        grants.drop(state, job, node)
    for lease in list(node.leases.values()):
        LeaseUpdate(state, lease).apply([Closed(Closure.LOST)])


def _detach_slots(state: State, job: Job, name: str) -> None:
    """Take the node out of the job's slots, and stop tasks elsewhere that counted on it."""
    message = f"Node {name} was lost while it ran."
    verdict = Verdict(TaskState.QUEUED, message, state.settings.cancel_grace_s, lost_node=name)
    for slot in job.slots.values():
        if slot.placement.pop(name, None) is None:
            continue
        for lease in slot.leases.values():
            if lease.node != name:
                del lease.placement[name]
                leases.recall(state, lease, lease.stop_all or verdict)


def remove_node(state: State, name: str) -> None:
    if name not in state.nodes:
        raise NotFound("no-such-node", f"There is no node '{name}'.", "`hpc status` lists them.")
    if state.nodes[name].connected:
        raise WrongState("node-connected", f"Node {name} is connected.", "Stop its agent first.")
    node_lost(state, name)
    del state.nodes[name]
    state.changes.nodes[name] = None
