"""Cluster parameters, under the names that `cluscfg` knows them by."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from packhorse.model.checks import check_properties, check_variables
from packhorse.model.errors import InvalidInput, did_you_mean, not_built
from packhorse.model.forms import BOOLEAN, INTEGER, NUMBER, one_of
from packhorse.model.properties import prop, properties, values_of
from packhorse.model.states import Affinity


# fmt: off
@dataclass(frozen=True, slots=True)
class Settings:
    affinity: Affinity = prop(
        Affinity.NON_EXCLUSIVE_JOBS, "AffinityType", one_of(Affinity),
        "Whose tasks are pinned to their cores.")
    heartbeat_s: float = prop(
        30, "HeartbeatInterval", NUMBER, "Seconds in which a node must be heard from.",
        valid=(0.1, 86_400))
    inactivity_count: int = prop(
        3, "InactivityCount", INTEGER, "Silent intervals after which a node is lost.",
        valid=(1, 10_000))
    task_retries: int = prop(
        3, "TaskRetryCount", INTEGER, "Reruns of a task whose node or agent went away.")
    job_retries: int = prop(
        3, "JobRetryCount", INTEGER, "Interrupted NodePrep runs that a job tries again.")
    cancel_grace_s: float = prop(
        15, "TaskCancelGracePeriod", NUMBER, "Seconds from SIGINT to SIGKILL.", valid=(0, 86_400))
    release_timeout_s: float = prop(
        15, "NodeReleaseTaskTimeout", NUMBER, "Seconds that a NodeRelease task may run.",
        valid=(0.1, 86_400))
    excluded_nodes_limit: int = prop(
        10, "ExcludedNodesLimit", INTEGER, "How many nodes a job may exclude.")
    keep_ended_days: float = prop(
        5, "TTLCompletedJobs", NUMBER, "Days after which an ended job is purged.",
        valid=(0, 100_000))
    output_limit_mb: float = prop(
        64, "TaskOutputLimit", NUMBER, "MiB of a task's output that the cluster keeps.",
        valid=(0, 100_000))
    allow_new_users: bool = prop(
        True, "AllowNewUserConnections", BOOLEAN,
        "Whether accounts that `hpc user list` does not show may use the cluster.")
    env: dict[str, str] = field(default_factory=dict)
    # fmt: on

    @property
    def node_timeout_s(self) -> float:
        return self.heartbeat_s * self.inactivity_count

    def parameters(self) -> dict[str, str]:
        settable = {p.name: p.form.show(value) for p, value in values_of(self)}
        return dict(sorted({**_FIXED, **settable}.items()))

    def with_parameters(self, parameters: Mapping[str, str]) -> "Settings":
        settable = {p.name.casefold(): p for p in properties(Settings)}
        changes = {}
        for name, text in parameters.items():
            if found := settable.get(name.casefold()):
                changes[found.field] = found.form.read(text, found.name)
            else:
                self._check_unsettable(name, text)
        changed = dataclasses.replace(self, **changes)
        check_properties(changed, "The cluster")
        return changed

    def with_variables(self, variables: Mapping[str, str]) -> "Settings":
        env = {name: value for name, value in {**self.env, **variables}.items() if value}
        check_variables(env, "The cluster")
        return dataclasses.replace(self, env=env)

    def _check_unsettable(self, name: str, text: str) -> None:
        for fixed, value in _FIXED.items():
            if fixed.casefold() == name.casefold():
                if value.casefold() == text.casefold():
                    return
                raise not_built(f"{fixed}={text}", "other scheduling policies")
        for feature, names in _UNBUILT.items():
            if name.casefold() in names.casefold().split():
                raise not_built(name, feature)
        raise InvalidInput(
            "unknown-parameter",
            f"There is no cluster parameter {name}.",
            did_you_mean(name, self.parameters(), "`hpc cluscfg listparams` lists them."),
        )


# The one policy there is, in HPC Pack's words.
_FIXED = {
    "SchedulingMode": "Queued",
    "PreemptionType": "None",
    "BackfillLookahead": "0",
    "AutomaticGrowthEnabled": "True",
    "AutomaticShrinkEnabled": "True",
}
_UNBUILT = {
    "other scheduling policies": "PriorityBias RebalancingInterval",
    "job filters": "SubmissionFilterProgram SubmissionFilterTimeout ActivationFilterProgram "
    "ActivationFilterTimeout DefaultHoldDuration",
    "e-mail notices": "EmailNotificationEnabled EmailSmtpServer EmailFromAddress EmailUseSsl",
    "a purge at a set hour": "JobCleanupHour",
}
