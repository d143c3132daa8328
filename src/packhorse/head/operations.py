"""What clients can ask the head to change. Each call returns once the change is on disk."""

import asyncio
import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from packhorse.head.access import Caller
from packhorse.head.accounts import Accounts
from packhorse.head.job_templates import JobTemplates
from packhorse.head.loop import Loop
from packhorse.head.queries import Queries
from packhorse.model import checks, limits
from packhorse.model.errors import InvalidInput, did_you_mean
from packhorse.model.job_templates import Account
from packhorse.model.properties import properties
from packhorse.model.requests import NewJob
from packhorse.model.settings import Settings
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import JobState
from packhorse.model.values import Origin, TaskId
from packhorse.model.views import Receipt
from packhorse.scheduler import conformance, control, step, submission
from packhorse.scheduler.job import Job
from packhorse.scheduler.state import State
from packhorse.store.reader import Reader

log = logging.getLogger(__name__)

_JOB_SPEC = TypeAdapter(JobSpec)
_TASKS_CHECKED_ON_LOOP = 100
_DAY_S = 86_400
_LOG_KEPT_DAYS = 365
_PURGE_JOBS, _PURGE_TASKS = 200, 20_000  # In one transaction; a larger job goes alone.


class Operations:
    def __init__(
        self, loop: Loop, queries: Queries, accounts: Accounts, templates: JobTemplates
    ) -> None:
        self._loop = loop
        self._queries = queries
        self._accounts = accounts
        self._templates = templates
        # Held while a decision rests on ended jobs, so that none is requeued or purged meanwhile.
        self._history = asyncio.Lock()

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
        await _check_descriptions(specs)
        specs = submission.for_each_job(partial(conformance.filled, self._loop.state), specs)
        account = await self._templates.account(owner, {spec.template for spec in specs})
        ended = await self._ended_jobs({i for spec in specs for i in spec.parent_job_ids})
        with self._loop.changing() as state:
            jobs = submission.create_and_submit(state, owner, specs, origin, ended, account)
        receipts = list(map(_receipt, jobs))
        await self._loop.committed()
        return receipts

    async def submit(
        self, caller: Caller, job_id: int, changes: Mapping[str, Any], origin: Origin
    ) -> Receipt:
        checks.check_origin(origin)
        action = "go into the queue again"
        job, spec, ended, owner = await self._changed(caller, job_id, changes, action)
        with self._loop.changing() as state:
            submission.submit(state, job, spec, origin, ended, owner)
        receipt = _receipt(job)
        await self._loop.committed()
        return receipt

    async def add_tasks(
        self, caller: Caller, job_id: int, tasks: list[TaskSpec], origin: Origin
    ) -> Receipt:
        checks.check_origin(origin)
        job = await self._live(caller, job_id, "take more tasks")
        with self._loop.changing() as state:
            receipt = _receipt(job, submission.add_tasks(state, job, tasks, origin))
        await self._loop.committed()
        return receipt

    async def modify(self, caller: Caller, job_id: int, changes: Mapping[str, Any]) -> None:
        job, spec, ended, owner = await self._changed(caller, job_id, changes, "be changed")
        with self._loop.changing() as state:
            by_administrator = caller.is_administrator
            submission.modify(state, job, spec, ended, owner, by_administrator=by_administrator)
        await self._loop.committed()

    async def _changed(
        self, caller: Caller, job_id: int, changes: Mapping[str, Any], action: str
    ) -> tuple[Job, JobSpec, dict[int, JobState], Account]:
        """The job, its properties with the changes, its ended parents' states, and its owner."""
        while True:
            job = await self._live(caller, job_id, action)
            before = job.record.spec
            spec = _with_changes(before, changes)
            checks.check_job(spec)
            # A job that stays in the queue under the same template needs no permission.
            is_entering = job.record.submit_time is None or spec.template != before.template
            owner = await self._templates.account(job.record.owner, [spec.template] * is_entering)
            ended = await self._ended_jobs(spec.parent_job_ids)
            if self._loop.state.jobs.get(job_id) is job and job.record.spec is before:
                return job, spec, ended, owner

    async def clone(self, caller: Caller, job_id: int) -> Receipt:
        """The copy meets its template when it is submitted, and may be given another till then."""
        spec = await self._queries.spec(caller, job_id)
        spec = dataclasses.replace(spec, progress=None, progress_message="")
        await _check_descriptions([spec])
        return await self._configuring(caller.user, spec)

    async def cancel(
        self, caller: Caller, job_id: int, note: str, force: bool, graceful: bool
    ) -> None:
        message = _signed("Canceled", caller.user, note)
        job = await self._live(caller, job_id, "be canceled")
        await self._apply(
            lambda state: control.cancel_job(state, job, message, force=force, graceful=graceful)
        )

    async def finish(self, caller: Caller, job_id: int, note: str, graceful: bool) -> None:
        message = _signed("Finished", caller.user, note)
        job = await self._live(caller, job_id, "be finished")
        await self._apply(lambda state: control.finish_job(state, job, message, graceful=graceful))

    async def requeue(self, caller: Caller, job_id: int) -> None:
        job = self._loop.state.jobs.get(job_id)
        record = job.record if job else await self._loop.read_in_turn(lambda r: r.job(job_id))
        caller.require_owner(record)
        owner = await self._templates.account(record.owner, [record.spec.template])
        who: dict[str, Any] = {"account": owner, "by_administrator": caller.is_administrator}
        async with self._history:
            if job := self._loop.state.jobs.get(job_id):
                await self._apply(partial(control.requeue_job, job=job, **who))
                return
            stored = await self._loop.read_in_turn(lambda reader: reader.stored_job(job_id))
            ended = await self._read_ended(stored.record.unfinished_parents)
            await self._apply(lambda state: control.requeue_ended_job(state, stored, ended, **who))

    async def cancel_task(self, caller: Caller, task: TaskId, note: str, force: bool) -> None:
        message = _signed("Canceled", caller.user, note)
        job = await self._live(caller, task.job, "have a task canceled")
        await self._apply(lambda state: control.cancel_task(state, job, task, message, force=force))

    async def finish_task(self, caller: Caller, task: TaskId, note: str) -> None:
        message = _signed("Finished", caller.user, note)
        job = await self._live(caller, task.job, "have a task finished")
        await self._apply(lambda state: control.finish_task(state, job, task, message))

    async def requeue_task(self, caller: Caller, task: TaskId) -> None:
        job = await self._live(caller, task.job, "requeue a single task")
        await self._apply(lambda state: control.requeue_task(state, job, task))

    async def configure(
        self, caller: Caller, change: Callable[[Settings], Settings], what: str
    ) -> None:
        """`what` goes into the log."""
        caller.require_administrator("change the cluster's settings")
        with self._loop.changing() as state:
            step.configure(state, change(state.settings))
            state.note(caller.user, f"Set {what[:500]}.")
        await self._loop.committed()

    async def _apply(self, change: Callable[[State], None]) -> None:
        with self._loop.changing() as state:
            change(state)
        await self._loop.committed()

    async def _live(self, caller: Caller, job_id: int, action: str) -> Job:
        """An active job that the caller may change. Act on it before the next await."""
        while job_id not in self._loop.state.jobs:
            record = await self._loop.read_in_turn(lambda reader: reader.job(job_id))
            caller.require_owner(record)
            if record.state.ended:
                raise submission.wrong_state(record, action)
        job = self._loop.state.jobs[job_id]
        caller.require_owner(job.record)
        return job

    async def _ended_jobs(self, job_ids: Collection[int]) -> dict[int, JobState]:
        if all(job_id in self._loop.state.jobs for job_id in job_ids):
            return {}
        async with self._history:
            return await self._read_ended(job_ids)

    async def _read_ended(self, job_ids: Collection[int]) -> dict[int, JobState]:
        """The states of those that are not in memory when this returns."""
        while True:
            absent = set(job_ids) - self._loop.state.jobs.keys()
            found = await self._loop.read_in_turn(partial(Reader.job_states, job_ids=absent))
            if absent == set(job_ids) - self._loop.state.jobs.keys():
                return found

    async def purge_forever(self) -> None:
        for seconds in itertools.count():
            await asyncio.sleep(1)
            try:
                if seconds % _DAY_S == 0:
                    await self._loop.delete_notes(before=time.time() - _LOG_KEPT_DAYS * _DAY_S)
                while await self._purge_some():
                    pass
            except Exception as fault:
                log.warning("Could not purge ended jobs: %s", fault)

    async def _purge_some(self) -> bool:
        cutoff = time.time() - self._loop.state.settings.keep_ended_days * _DAY_S
        async with self._history:
            old = await self._loop.read(lambda reader: reader.ended_before(cutoff, _PURGE_JOBS))
            job_ids, tasks = [], 0
            for record in old:
                if tasks < _PURGE_TASKS:
                    job_ids.append(record.id)
                    tasks += record.final_counts.total if record.final_counts else 0
            if job_ids:
                await self._loop.delete_jobs(job_ids)
            return bool(job_ids)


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


def _signed(verb: str, user: str, note: str) -> str:
    checks.check_text(note, "The message")
    return f"{verb} by {user}: {note}" if note else f"{verb} by {user}."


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
