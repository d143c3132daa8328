"""The way into the queue: template defaults, the submission filter, and then every check."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from packhorse.head import notices
from packhorse.head.access import Caller
from packhorse.head.accounts import Accounts
from packhorse.head.history import History
from packhorse.head.job_templates import JobTemplates
from packhorse.head.loop import Loop
from packhorse.head.queries import Queries
from packhorse.head.submission_filter import Baseline, SubmissionFilter
from packhorse.model import checks, limits
from packhorse.model.errors import InvalidInput, did_you_mean
from packhorse.model.explanation import Explanation
from packhorse.model.job_templates import Account
from packhorse.model.properties import properties
from packhorse.model.requests import NewJob
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import JobState
from packhorse.model.values import Origin
from packhorse.model.views import Receipt
from packhorse.scheduler import conformance, explain, quotas, submission
from packhorse.scheduler.job import Job
from packhorse.scheduler.state import State

_JOB_SPEC = TypeAdapter(JobSpec)
_TASKS_CHECKED_ON_LOOP = 100


class Submissions:
    """Each call returns once its change is on disk."""

    def __init__(
        self,
        loop: Loop,
        history: History,
        queries: Queries,
        accounts: Accounts,
        templates: JobTemplates,
        vetting: SubmissionFilter,
    ) -> None:
        self._loop = loop
        self._history = history
        self._queries = queries
        self._accounts = accounts
        self._templates = templates
        self._vetting = vetting

    async def create(self, caller: Caller, request: NewJob) -> Receipt:
        """A job that is to be submitted, and cannot be, is not made at all."""
        owner = await self._accounts.acting_as(caller, request.owner)
        if request.submit:
            return (await self._submit_all(owner, [request.job], request.origin))[0]
        await _check_descriptions([request.job])
        conformance.template_of(self._loop.state, request.job)
        return await self._configuring(owner, request.job)

    async def _configuring(self, owner: str, spec: JobSpec) -> Receipt:
        with self._loop.changing() as state:
            receipt = _receipt(submission.create(state, owner, spec))
        await self._loop.committed()
        return receipt

    async def submit_all(
        self, caller: Caller, specs: list[JobSpec], origin: Origin
    ) -> list[Receipt]:
        return await self._submit_all(caller.user, specs, origin)

    async def _submit_all(self, owner: str, specs: list[JobSpec], origin: Origin) -> list[Receipt]:
        checks.check_origin(origin)
        specs, account, ended = await self._prepared(owner, specs)
        with self._loop.changing() as state:
            jobs = submission.create_and_submit(state, owner, specs, origin, ended, account)
        receipts = [_submitted(state, job) for job in jobs]
        await self._loop.committed()
        return receipts

    async def dry_run(self, caller: Caller, request: NewJob) -> Explanation:
        """It is refused as a submission would be. The submission filter is run."""
        owner = await self._accounts.acting_as(caller, request.owner)
        (spec,), account, ended = await self._prepared(owner, [request.job])
        state = self._loop.scheduled_state()
        job = explain.stand_in(state, owner, submission.admit(state, account, spec, ended))
        found = explain.of(state, job)
        found.warnings = _submitted(state, job).warnings
        found.spec = dataclasses.replace(job.record.spec, tasks=[])
        await self._loop.committed()
        return found

    async def _prepared(
        self, owner: str, specs: list[JobSpec]
    ) -> tuple[list[JobSpec], Account, dict[int, JobState]]:
        """The jobs as the filter leaves them, their owner, and their ended parents' states."""
        await _check_descriptions(specs)
        specs = submission.for_each_job(partial(conformance.filled, self._loop.state), specs)
        specs = await self._vetting.vet_new(owner, specs)
        account = await self._templates.account(owner, {spec.template for spec in specs})
        ended = await self._history.ended({i for spec in specs for i in spec.parent_job_ids})
        return specs, account, ended

    async def submit(
        self, caller: Caller, job_id: int, changes: Mapping[str, Any], origin: Origin
    ) -> Receipt:
        checks.check_origin(origin)
        action = "go into the queue again"
        job, spec, ended, owner = await self._changed(caller, job_id, changes, action, self._vet)
        with self._loop.changing() as state:
            submission.submit(state, job, spec, origin, ended, owner)
        receipt = _submitted(state, job)
        await self._loop.committed()
        return receipt

    async def _vet(self, job: Job, spec: JobSpec) -> JobSpec:
        if job.record.state is JobState.CONFIGURING:
            spec = conformance.filled(self._loop.state, spec, [task.spec for task in job.tasks])
        return await self._vetting.vet_submission(job, spec)

    async def add_tasks(
        self, caller: Caller, job_id: int, tasks: list[TaskSpec], origin: Origin
    ) -> Receipt:
        checks.check_origin(origin)
        job = await self._history.live(caller, job_id, "take more tasks")
        with self._loop.changing() as state:
            receipt = _receipt(job, submission.add_tasks(state, job, tasks, origin))
        await self._loop.committed()
        return receipt

    async def modify(self, caller: Caller, job_id: int, changes: Mapping[str, Any]) -> None:
        vet = partial(self._vetting.vet_change, caller)
        job, spec, ended, owner = await self._changed(caller, job_id, changes, "be changed", vet)
        with self._loop.changing() as state:
            by_administrator = caller.is_administrator
            submission.modify(state, job, spec, ended, owner, by_administrator=by_administrator)
        await self._loop.committed()

    async def _changed(
        self,
        caller: Caller,
        job_id: int,
        changes: Mapping[str, Any],
        action: str,
        vet: Callable[[Job, JobSpec], Awaitable[JobSpec]],
    ) -> tuple[Job, JobSpec, dict[int, JobState], Account]:
        """The job, its properties with the changes, its ended parents' states, and its owner."""
        while True:
            job = await self._history.live(caller, job_id, action)
            before, baseline = job.record.spec, Baseline(job)
            spec = _with_changes(before, changes)
            checks.check_job(spec)
            spec = await vet(job, spec)
            # A job that stays in the queue under the same template needs no permission.
            is_entering = job.record.submit_time is None or spec.template != before.template
            owner = await self._templates.account(job.record.owner, [spec.template] * is_entering)
            ended = await self._history.ended(spec.parent_job_ids)
            if self._loop.state.jobs.get(job_id) is job and (latest := baseline.carry_over(spec)):
                return job, latest, ended, owner

    async def clone(self, caller: Caller, job_id: int) -> Receipt:
        """The copy meets its template when it is submitted, and may be given another till then."""
        spec = await self._queries.spec(caller, job_id)
        spec = dataclasses.replace(spec, progress=None, progress_message="")
        await _check_descriptions([spec])
        return await self._configuring(caller.user, spec)


async def _check_descriptions(specs: list[JobSpec]) -> None:
    checks.check_count(len(specs), limits.JOBS_PER_REQUEST, "The request", "jobs")
    if sum(len(spec.tasks) + 1 for spec in specs) > _TASKS_CHECKED_ON_LOOP:
        await asyncio.to_thread(submission.for_each_job, submission.check_description, specs)
    else:
        submission.for_each_job(submission.check_description, specs)


def _receipt(job: Job, numbers: list[int] | None = None) -> Receipt:
    """For the tasks with these `numbers`, or all."""
    numbers = [task.id for task in job.tasks] if numbers is None else numbers
    warnings = checks.warnings_for((n, job.tasks[n - 1].spec) for n in numbers)
    return Receipt(job.id, job.record.state, numbers, warnings)


def _submitted(state: State, job: Job) -> Receipt:
    receipt = _receipt(job)
    receipt.warnings += notices.warnings_for(job.record, state.settings)
    receipt.warnings += quotas.warnings_for(state, job)
    return receipt


def _with_changes(spec: JobSpec, changes: Mapping[str, Any]) -> JobSpec:
    """Variables and custom properties are merged; every other property is replaced."""
    known = [declared.field for declared in properties(JobSpec)]
    for name in changes.keys() - known:
        cause = f"A job has no property '{name}' that can be changed."
        raise InvalidInput("unknown-property", cause, did_you_mean(name, known))
    try:
        given = _JOB_SPEC.validate_python(changes)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InvalidInput("bad-value", f"{where}: {first['msg']}.") from None
    return spec.overridden_by({name: getattr(given, name) for name in changes})
