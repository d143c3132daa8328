"""Asks for an allocation: the options, the script, and what the answer means."""

import math
import re
import shlex
import string
from collections import defaultdict
from dataclasses import dataclass

from packhorse.engines.slurm import squeue
from packhorse.model import nodeset, slurm_options
from packhorse.model.allocations import Allocation, Need
from packhorse.model.specs import JobSpec
from packhorse.model.states import Unit
from packhorse.protocol import commands, ticket
from packhorse.scheduler import sizing
from packhorse.scheduler.job import Job
from packhorse.scheduler.state import State

_START_UP_S = 30
_HIGHEST_PRIORITY, _PRIORITY_PER_NICE = 4000, 40  # A user may only lower a job's priority.

# A step takes all that the allocation has on each node, unless the options that described tasks to
# sbatch reach srun. The shell outlives Slurm's SIGTERM, or its agents would get no time. Where
# Slurm tracks jobs by cgroup, it signals only this shell and a step's own tasks. So the shell
# passes it on to an agent, but not to srun, which would kill its step.
_SCRIPT = """\
#!/bin/sh
told= agent=
trap 'told=yes; [ -z "$agent" ] || kill "$agent"' TERM
export {variable}={ticket}
unset SLURM_CPUS_PER_TASK SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS_PER_SOCKET
nodes=$SLURM_JOB_NUM_NODES
[ "$nodes" = 1 ] || set -- srun --overlap --nodes="$nodes" --ntasks="$nodes" \\
    --ntasks-per-node=1 --cpu-bind=none --mpi=none --kill-on-bad-exit=0 --wait=0
file=$(mktemp) && exec 3>> "$file" 4< "$file" && rm "$file"
"$@" {agent} >&3 2>&3 3>&- 4<&- &
[ "$nodes" != 1 ] || agent=$!
while wait $!; status=$?; kill -0 $! 2> /dev/null; do :; done
log=$(cat <&4)
printf '%s\\n' "$log"
[ $status = 0 ] || [ "$told" ] && exit
umask 077
mkdir -p {directory} && printf '%s\\n' "$log" | tail -n 50 > {directory}/{log}
exit $status
"""


def script(permit: ticket.Ticket) -> str:
    home, rest = re.findall(r"(~/)?(.*)", permit.directory)[0]
    return _SCRIPT.format(
        variable=ticket.VARIABLE,
        ticket=shlex.quote(permit.encode()),
        agent=shlex.join(commands.python("packhorse.agent.guest")),
        directory=home + shlex.quote(rest),
        log=ticket.LOG,
    )


def command(state: State, job: Job, allocation: Allocation, cluster: str) -> list[str]:
    spec, settings, need = job.record.spec, state.settings, allocation.need
    ground = sizing.ground(state, job, need.shape)
    extra = slurm_options.split(f"{settings.slurm_options} {spec.slurm_options}", "The job")
    options = {
        "job-name": spec.name or f"packhorse-{job.id}",
        "comment": squeue.comment(cluster, allocation.tag),
        "chdir": "/",
        "output": "/dev/null",
        "nice": (_HIGHEST_PRIORITY - spec.priority) // _PRIORITY_PER_NICE,
        "account": spec.slurm_account or settings.slurm_account,
        "qos": spec.slurm_qos or settings.slurm_qos,
        "partition": ground.partition,
        "time": _minutes(state, job, ground.longest_s),
        **_size(spec, need),
        **_nodes(state, need, ground),
    }
    if any(re.match("--mem(=|-per)", word) for word in extra):  # sbatch takes one kind only.
        options |= {"mem": "", "mem-per-cpu": ""}
    own = [f"--{name}={value}" for name, value in options.items() if value]
    flags = ["--parsable", "--no-requeue", *["--exclusive"] * _is_whole(spec, need)]
    return ["sbatch", *flags, *own, *extra]  # The later of two wins.


def _is_whole(spec: JobSpec, need: Need) -> bool:
    return need.unit is Unit.NODE or spec.exclusive


def _size(spec: JobSpec, need: Need) -> dict[str, object]:
    shape, together = need.shape, need.together or 1
    options: dict[str, object] = {"nodes": 1} if spec.single_node else {}
    if need.unit is Unit.NODE:
        options["nodes"] = need.count
        if shape.unit is Unit.GPU:
            options["gpus-per-node"] = math.ceil(shape.min / need.count)
    else:
        options |= {"ntasks": need.count // together, "cpus-per-task": need.cores_together}
    if need.unit is Unit.SOCKET:
        options["ntasks-per-socket"] = 1
    elif need.unit is Unit.GPU:
        options["gpus-per-task"] = together
    if _is_whole(spec, need):
        return options | {"mem": "0"}  # All of it.
    if need.together:
        return options | {"mem-per-cpu": need.core_memory_mb}
    return options | {"mem": shape.memory_mb}


def _nodes(state: State, need: Need, ground: sizing.Ground) -> dict[str, object]:
    """sbatch has no list of nodes to choose from, so all others are excluded."""
    allowed = {*sizing.hosts_for(need, ground.hosts), *ground.elsewhere}
    required = need.shape.required_nodes
    every = [node for node in state.hosts() if node.record.slurm]
    named = [node.name for node in every if node.key in required]
    others = [] if len(named) >= need.count else [n.name for n in every if n not in allowed]
    return {"nodelist": host_list(named), "exclude": host_list(others)}


def host_list(names: list[str]) -> str:
    """With ranges at the end of a name only: Slurm 22.05 reads nothing after one."""
    by_stem = defaultdict(list)
    for name in names:
        stem = name.rstrip(string.digits)
        by_stem[stem].append(name.removeprefix(stem))
    return ",".join(_with_ranges(*each) for each in sorted(by_stem.items()))


def _with_ranges(stem: str, numbers: list[str]) -> str:
    numbered = nodeset.fold(f"x{number}" for number in numbers if number)
    return ",".join(filter(None, [stem * ("" in numbers), numbered and stem + numbered[1:]]))


def _minutes(state: State, job: Job, longest_s: int | None) -> int:
    """0 leaves it to the partition. A job that needs more than that allows goes on in another."""
    record, settings = job.record, state.settings
    limit_s = job.tasks[0].spec.runtime_s if job.is_command else record.spec.runtime_s
    if not limit_s:
        return 0
    used_s = 0 if record.start_time is None or job.is_admin else state.now - record.start_time
    margin_s = _START_UP_S + settings.cancel_grace_s + settings.release_timeout_s
    minutes = math.ceil((max(0, limit_s - used_s) + margin_s) / 60)
    return min(minutes, longest_s // 60) if longest_s else minutes


@dataclass(frozen=True)
class Accepted:
    slurm_id: int


@dataclass(frozen=True)
class Refused:
    words: str


@dataclass(frozen=True)
class Postponed:
    """Slurm has not taken it, but may once the user has fewer jobs."""

    words: str


@dataclass(frozen=True)
class InDoubt:
    """The request may have arrived, though no answer did."""

    words: str


Outcome = Accepted | Refused | Postponed | InDoubt

_NO_ANSWER = re.compile(
    "unable to contact slurm|(socket|connection) timed out|zero bytes were|transport endpoint|"
    "(communication )?connection (failure|refused|reset)|munge encode|protocol authentication|"
    "(slurm backup )?controller (is )?in standby|unexpected message received|"
    "could not establish a configuration source",
    re.IGNORECASE,
)
_TOO_MANY = re.compile("MaxSubmit|GrpSubmit|temporarily|unable to create job record", re.IGNORECASE)


def outcome(exit_code: int | None, stdout: str, stderr: str) -> Outcome:
    if found := re.search(r"^(\d{1,10})(;.*)?$", stdout, re.MULTILINE):
        return Accepted(int(found[1]))
    words = in_plain_words(stderr)
    if _TOO_MANY.search(words):
        return Postponed(f"Slurm takes no more jobs of this user for now: {words}")
    # Only the verdict counts: the rest may repeat the user's words, such as a partition "standby".
    verdict = in_plain_words(stderr.rstrip().rpartition("\n")[2])
    if exit_code is None or exit_code <= 0 or _NO_ANSWER.match(verdict):
        return InDoubt(words)
    return Refused(words)


def got_no_answer(stderr: str) -> bool:
    return bool(_NO_ANSWER.search(stderr))


def in_plain_words(stderr: str) -> str:
    """What a command of Slurm's complained of, without its preambles."""
    preamble = r"^(s\w+: )?((error|fatal): )?(Batch job submission failed: )?"
    lines = (re.sub(preamble, "", line).strip() for line in stderr.splitlines())
    told = dict.fromkeys(line.rstrip(".") for line in lines if line and "--help" not in line)
    return "; ".join(told)[:1000] + "." if told else "It gave no reason."
