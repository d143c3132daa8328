"""Tells of the starts and ends of batch jobs, once they are on disk.

A job's start is told once, however often it is preempted; a job that ended and is requeued begins
anew. Notices wait in memory, so a head that dies loses those it has not sent, and repeats none.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress

from packhorse.head.loop import Loop
from packhorse.head.notice_senders import JobSummary, Letter, Notice, Occasion, post, send_mail
from packhorse.head.outbox import Outbox
from packhorse.head.vault import Vault
from packhorse.head.views import moment
from packhorse.model import mail
from packhorse.model.errors import Unavailable
from packhorse.model.records import Changes, JobRecord
from packhorse.model.secret_parameters import Secret
from packhorse.model.settings import Settings
from packhorse.model.states import JobState, JobType
from packhorse.scheduler.state import Action

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, loop: Loop, vault: Vault, cluster: str) -> None:
        self._loop = loop
        self._vault = vault
        self._cluster = cluster
        self._settings = loop.state.settings  # For the threads, which must not touch the state.
        # Kept while notices are off too, or turning them on would announce old starts.
        self._started = {job.id for job in loop.state.jobs.values() if _has_run(job.record)}
        self._mail = Outbox("e-mail", self._send_mail, self._complain)
        self._webhook = Outbox("the webhook", self._post, self._complain)

    async def run(self) -> None:
        await asyncio.gather(self._mail.run(), self._webhook.run())

    async def flush(self) -> None:
        await asyncio.gather(self._mail.flush(), self._webhook.flush())

    def prepare(self, changes: Changes, actions: dict[str, list[Action]]) -> Callable[[], None]:
        self._settings = changes.settings or self._settings
        news = [
            (record.id, occasion, self._draft(record, occasion))
            for record in changes.jobs.values()
            for occasion in self._occasions(record)
        ]

        def send() -> None:
            for job_id, occasion, letter in news:
                if occasion is Occasion.STARTED:
                    self._started.add(job_id)
                else:
                    self._started.discard(job_id)
                if letter and letter.recipients:
                    self._mail.put(letter)
                if letter and self._vault[Secret.WEBHOOK_URL]:
                    self._webhook.put(letter.notice)

        return send

    def reset(self) -> None:
        """All that it remembers is on disk."""

    def _occasions(self, record: JobRecord) -> Iterator[Occasion]:
        """One commit may hold both."""
        if record.type is not JobType.ADMIN and record.submit_time is not None:
            if record.id not in self._started and _has_run(record):
                yield Occasion.STARTED
            if record.state.ended:
                yield Occasion.ENDED

    def _draft(self, record: JobRecord, occasion: Occasion) -> Letter | None:
        """None if nobody is to be told."""
        spec, is_end = record.spec, occasion is Occasion.ENDED
        is_asked_for = spec.notify_on_completion if is_end else spec.notify_on_start
        is_mailed = is_asked_for and self._settings.mail_enabled
        recipients = _recipients(record, self._settings) if is_mailed else []
        if not recipients and not self._vault[Secret.WEBHOOK_URL]:
            return None
        summary = JobSummary(
            id=record.id,
            name=spec.name,
            owner=record.owner,
            project=spec.project,
            state=record.state if is_end else JobState.RUNNING,
            error=record.ending.message if is_end and record.ending else "",
            submit_time=moment(record.submit_time),
            start_time=moment(record.start_time),
            end_time=moment(record.end_time) if is_end else None,
            task_counts=record.final_counts if is_end else None,
        )
        notice_id = f"{record.id}-{record.submit_order}-{occasion.name.lower()}"
        return Letter(Notice(notice_id, occasion, self._cluster, summary), recipients)

    # Each try takes the parameters as they are then, so that mending one saves what still waits.

    def _send_mail(self, letter: Letter) -> None:
        if (settings := self._settings).mail_enabled:
            send_mail(letter, settings, self._vault[Secret.EMAIL_PASSWORD])

    def _post(self, notice: Notice) -> None:
        if url := self._vault[Secret.WEBHOOK_URL]:
            post(notice, self._settings, url, self._vault[Secret.WEBHOOK_SECRET])

    def _complain(self, text: str) -> None:
        log.warning("%s", text)
        with suppress(Unavailable), self._loop.changing() as state:
            state.note("", text)


def warnings_for(record: JobRecord, settings: Settings) -> list[str]:
    """Why a job will not get the e-mail that it asks for."""
    if not (record.spec.notify_on_start or record.spec.notify_on_completion):
        return []
    if not settings.mail_enabled:
        return ["No e-mail will be sent: this cluster has EmailNotificationEnabled=false."]
    if not _recipients(record, settings):
        return ["No e-mail will be sent: the job has no address. Give it an --emailaddress."]
    return []


def _recipients(record: JobRecord, settings: Settings) -> list[str]:
    try:
        given = mail.parse_addresses(record.spec.email_address)
        return given or mail.parse_addresses(f"{record.owner}@{settings.mail_domain}")
    except ValueError:  # There is no domain, or the account's name does not fit in an address.
        return []


def _has_run(record: JobRecord) -> bool:
    """Since it was submitted, or requeued after an end."""
    for age, (_, state, _) in enumerate(reversed(record.history)):
        if state is JobState.RUNNING:
            return True
        if age and state.ended:
            return False
    return False
