"""Turns the scheduler's actions into messages for an agent, with each task's variables."""

from collections.abc import Iterator

from packhorse.head.access import Access
from packhorse.model import limits
from packhorse.model.allocations import host_of
from packhorse.model.records import Changes, Lease
from packhorse.model.states import Affinity, TaskState, TaskType
from packhorse.protocol import commands, messages
from packhorse.protocol.address import TOKEN_VARIABLE
from packhorse.protocol.commands import SYSTEM_PATH
from packhorse.protocol.stage import Stage
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import Node, bit_numbers
from packhorse.scheduler.state import Action, Assign, Confirm, Recall, State, Welcome
from packhorse.scheduler.task import Task


class Orders:
    def __init__(self, cluster_env: dict[str, str], access: Access) -> None:
        """`cluster_env` names the cluster."""
        self.addresses: dict[str, str] = {}  # Of the nodes, as the head sees them.
        self._cluster_env = cluster_env
        self._access = access

    def of(self, state: State, actions: list[Action]) -> Iterator[messages.Order]:
        for action in actions:
            match action:
                case Confirm(lease_id):
                    yield messages.Confirm(lease_id)
                case Assign(lease) if lease.id in state.leases:
                    yield self._assign(state, lease)
                case Recall(lease):
                    yield recall(lease, state.jobs.get(lease.job_id))
                case Welcome(offsets):
                    yield messages.Pace(state.settings.heartbeat_s)
                    yield messages.Welcome(offsets)

    def _assign(self, state: State, lease: Lease) -> messages.Assign:
        job, settings = state.jobs[lease.job_id], state.settings
        task = job.tasks[lease.task_id - 1]
        spec = task.spec
        runtime_s: float | None = spec.runtime_s
        grace_s = settings.cancel_grace_s
        if spec.type is TaskType.NODE_RELEASE:
            runtime_s, grace_s = min(runtime_s or limits.INTEGER, settings.release_timeout_s), 0
        pin = settings.affinity is Affinity.ALL_JOBS or (
            settings.affinity is Affinity.NON_EXCLUSIVE_JOBS and not job.record.spec.exclusive
        )
        node, nodes = (
            state.nodes[lease.node],
            {host_of(n): c.bit_count() for n, c in lease.placement.items()},
        )
        others = (self.addresses.get(name, "") for name in lease.placement if name != node.name)
        return messages.Assign(
            lease=lease.id,
            slot=lease.slot,
            owner=job.record.owner,
            instances=[0] if lease.is_companion else list(lease.instances),
            cores=bit_numbers(lease.placement[lease.node]),
            # The one core that goes with a GPU would be too few to keep it fed.
            pin=pin and not lease.gpus and not job.is_admin,
            command=spec.command,
            directory=(task.record.origin or job.record.origin).directory,
            work_dir=spec.work_dir,
            stdin=spec.stdin,
            stdout=spec.stdout,
            stderr=spec.stderr,
            env=self._environment(state, job, task, lease, nodes),
            first_index=spec.sweep.start if spec.sweep else 1,
            index_step=spec.sweep.step if spec.sweep else int(spec.type is not TaskType.BASIC),
            runtime_s=runtime_s,
            grace_s=grace_s,
            output_limit_bytes=int(settings.output_limit_mb * 2**20),
            announce=lease.setbacks is not None or not spec.rerunnable,
            nodes=nodes,
            gpus=_gpus(job, node, lease),
            memory_mb=spec.memory_mb or 0,
            is_companion=lease.is_companion,
            peer=next(filter(None, others), ""),
            shares_hosts=len({state.nodes[n].machine.hostname for n in lease.placement})
            < len(nodes),
            stage=self._stage(job, node),
        )

    def _stage(self, job: Job, node: Node) -> Stage | None:
        record, spec = job.record, job.record.spec
        if not spec.stages_files or job.is_admin:
            return None
        root = self._access.stage_root(record, node.record.allocation)
        return Stage(job.id, root, bool(spec.staged_inputs), spec.stage_out)

    def drops(self, changes: Changes) -> Iterator[tuple[str, messages.Drop]]:
        """With the nodes that they are for. An agent on Slurm needs none."""
        for record in changes.jobs.values():
            if record.state.ended and record.spec.stages_files:
                drop = messages.Drop(self._access.stage_root(record, 0))
                yield from ((name, drop) for name in record.nodes_used)

    def missed_drops(self, state: State, node: Node, held: dict[str, int]) -> list[messages.Order]:
        def is_current(root: str, job_id: int) -> bool:
            stage = job_id in state.jobs and self._stage(state.jobs[job_id], node)
            return bool(stage and stage.root == root)

        return [messages.Drop(root) for root, job in held.items() if not is_current(root, job)]

    def _environment(
        self, state: State, job: Job, task: Task, lease: Lease, cores: dict[str, int]
    ) -> dict[str, str]:
        job_spec, spec = job.record.spec, task.spec
        origin = task.record.origin or job.record.origin
        nodes = " ".join([str(len(cores)), *(f"{name} {n}" for name, n in cores.items())])
        env = {"PATH": origin.path or SYSTEM_PATH, "LANG": origin.lang, **self._cluster_env}
        chosen = [*state.settings.env.items(), *job_spec.env.items(), *spec.env.items()]
        for name, value in chosen:
            # As in PATH=/opt/bin:%PATH%.
            env[name] = value.replace(f"%{name}%", env[name], 1) if name in env else value
        env |= {
            "CCP_JOBID": str(job.id),
            "CCP_JOBNAME": job_spec.name,
            "CCP_JOBTEMPLATE": job_spec.template,
            "CCP_JOBTYPE": job.record.type.value,
            "CCP_TASKID": str(task.id),
            "CCP_TASKSYSTEMID": str(task.record.system_id),
            "CCP_TASKCONTEXT": f"{job.id}.{task.record.system_id}",
            "CCP_NODES": nodes,
            "CCP_NODES_CORES": nodes,
            "CCP_NUMCPUS": str(sum(cores.values())),
            "CCP_REQUIREDNODES": ",".join(spec.required_nodes),
            "CCP_EXCLUSIVE": str(job_spec.exclusive),
            "CCP_RERUNNABLE": str(spec.rerunnable),
            "CCP_RETRY_COUNT": str(lease.attempt),
            "CCP_RUNTIME": str(spec.runtime_s or job_spec.runtime_s or limits.INTEGER),
            "CCP_ENVLIST": ",".join(name for name in dict(chosen) if env[name]),
        }
        # On the head's machine, the kernel vouches. An Admin job must not carry root's say-so to
        # every node, where whoever has broken in could read it.
        if state.nodes[lease.node].record.is_local:
            return env
        if not job.is_admin or spec.command == commands.BROKER:
            env[TOKEN_VARIABLE] = self._access.task_token(job.record)
        elif len(cores) > 1 and not lease.is_companion:
            env[TOKEN_VARIABLE] = self._access.slot_token(lease.slot)
        return env


def _gpus(job: Job, node: Node, lease: Lease) -> list[int] | None:
    """A task that asked for none sees none, unless no other job's task could be using them."""
    if lease.gpus:
        return bit_numbers(lease.gpus[node.name])
    has_node = job.record.spec.exclusive or lease.placement[node.name] == node.cores
    return None if has_node or job.is_admin or not node.gpus else []


def recall(lease: Lease, job: Job | None = None) -> messages.Recall:
    verdicts = [v for v in (lease.stop_all, *map(lease.stop_one.get, lease.instances)) if v]
    # Not of a sub-task that will run again, nor of one that is to end at once.
    keeps_results = bool(job and job.record.spec.stages_files) and all(
        verdict.grace_s and verdict.state is not TaskState.QUEUED for verdict in verdicts
    )
    if lease.is_companion:
        grace_s = lease.stop_all.grace_s if lease.stop_all else 0
        return messages.Recall(lease.id, {0: grace_s}, True, keeps_results)
    stops = {}
    for instance in lease.instances:
        if own := [
            verdict for verdict in (lease.stop_one.get(instance), lease.stop_all) if verdict
        ]:
            stops[instance] = min(verdict.grace_s for verdict in own)
    return messages.Recall(lease.id, stops, len(stops) == len(lease.instances), keeps_results)
