"""Turns the scheduler's actions into messages for an agent, with each task's variables."""

from collections.abc import Iterator

from packhorse.model import limits
from packhorse.model.records import Lease
from packhorse.model.states import Affinity, TaskType
from packhorse.protocol import messages
from packhorse.scheduler.job import Job
from packhorse.scheduler.node import core_ids
from packhorse.scheduler.state import Action, Assign, Confirm, Recall, State, Welcome
from packhorse.scheduler.task import Task

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


class Orders:
    def __init__(self, cluster_env: dict[str, str], commands_dir: str) -> None:
        """`cluster_env` lets tasks find the cluster, and `commands_dir` its commands."""
        self._cluster_env = cluster_env
        self._commands_dir = commands_dir

    def of(self, state: State, actions: list[Action]) -> Iterator[messages.Order]:
        for action in actions:
            match action:
                case Confirm(lease_id):
                    yield messages.Confirm(lease_id)
                case Assign(lease) if lease.id in state.leases:
                    yield self._assign(state, lease)
                case Recall(lease):
                    yield recall(lease)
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
        return messages.Assign(
            lease=lease.id,
            slot=lease.slot,
            instances=list(lease.instances),
            cores=core_ids(lease.placement[lease.node]),
            pin=pin,
            command=spec.command,
            directory=(task.record.origin or job.record.origin).directory,
            work_dir=spec.work_dir,
            stdin=spec.stdin,
            stdout=spec.stdout,
            stderr=spec.stderr,
            env=self._environment(state, job, task, lease),
            first_index=spec.sweep.start if spec.sweep else 1,
            index_step=spec.sweep.step if spec.sweep else int(spec.type is not TaskType.BASIC),
            runtime_s=runtime_s,
            grace_s=grace_s,
            output_limit_bytes=int(settings.output_limit_mb * 2**20),
            announce=lease.setbacks is not None or not spec.rerunnable,
        )

    def _environment(self, state: State, job: Job, task: Task, lease: Lease) -> dict[str, str]:
        job_spec, spec = job.record.spec, task.spec
        origin = task.record.origin or job.record.origin
        cores = {name: mask.bit_count() for name, mask in lease.placement.items()}
        nodes = " ".join([str(len(cores)), *(f"{name} {n}" for name, n in cores.items())])
        env = {"PATH": origin.path or _DEFAULT_PATH, "LANG": origin.lang, **self._cluster_env}
        chosen = [*state.settings.env.items(), *job_spec.env.items(), *spec.env.items()]
        for name, value in chosen:
            # As in PATH=/opt/bin:%PATH%.
            env[name] = value.replace(f"%{name}%", env[name], 1) if name in env else value
        env |= {
            "CCP_JOBID": str(job.id),
            "CCP_JOBNAME": job_spec.name,
            "CCP_JOBTEMPLATE": job_spec.template,
            "CCP_JOBTYPE": "Batch",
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
        env["PATH"] = f"{env['PATH']}:{self._commands_dir}".lstrip(":")
        return env


def recall(lease: Lease) -> messages.Recall:
    stops = {}
    for instance in lease.instances:
        verdicts = (lease.stop_one.get(instance), lease.stop_all)
        if any(verdicts):
            stops[instance] = min(verdict.grace_s for verdict in verdicts if verdict)
    return messages.Recall(lease.id, stops, len(stops) == len(lease.instances))
