"""The processes of one running sub-task: all that is below the runner belongs to it."""

import math
import os
import resource
import signal
import time
from collections.abc import Callable

from packhorse.agent import linux
from packhorse.agent.capture import Capture
from packhorse.model.forms import show_duration
from packhorse.model.journal import Ended, Outcome

_FIRST_SAMPLE_S = 0.02
_LONGEST_BETWEEN_SAMPLES_S = 5.0
_KILL_AGAIN_S = 0.05
_OWN_MEMORY_MARGIN_KIB = 1024


def exit_code(status: int) -> int:
    """As a shell gives it: 128 and the signal's number for a death by signal."""
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


class Attempt:
    _own_kib = 0

    def __init__(
        self,
        pid: int,
        runtime_s: float | None,
        grace_s: float,
        on_other_exit: Callable[[int, int], None],
    ) -> None:
        self.started = time.monotonic()
        self.gone = False  # No process is left.
        self.wake_at = self._sample_at = self.started + _FIRST_SAMPLE_S
        self._pid = pid
        self._on_other_exit = on_other_exit
        self._runtime_s = runtime_s
        self._grace_s = grace_s
        self._kill_at = math.inf
        self._outcome = Outcome.EXITED
        self._status: int | None = None
        self._user_s = self._kernel_s = 0.0
        self._largest_kib = self._sampled_bytes = 0

    def reap(self) -> None:
        """Collect the children that have exited. The first one's end is the end of the rest."""
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                self._user_s += usage.ru_utime
                self._kernel_s += usage.ru_stime
                self._largest_kib = max(self._largest_kib, usage.ru_maxrss)
                if pid == self._pid:
                    self._status = status
                else:
                    self._on_other_exit(pid, status)
        except ChildProcessError:
            self.gone = True
            return
        if self._status is not None and self._outcome is Outcome.EXITED:
            self._kill_at = self.wake_at = 0

    @property
    def is_ending(self) -> bool:
        return self._status is not None or self._outcome is not Outcome.EXITED

    def stop(self, grace_s: float, outcome: Outcome = Outcome.STOPPED) -> None:
        if self._outcome is Outcome.EXITED:
            self.reap()
            if self._status is not None:
                return  # It ended by itself, and that result stands.
            self._outcome = outcome
            if grace_s:
                linux.send(linux.descendants(), signal.SIGINT)
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)
        self.wake_at = 0

    def tick(self, now: float) -> None:
        """Do what is due. Call it again at `wake_at`."""
        if now >= self._sample_at:
            resident = sum(map(linux.resident_bytes, linux.descendants()))
            self._sampled_bytes = max(self._sampled_bytes, resident)
            self._sample_at = now + min(now - self.started, _LONGEST_BETWEEN_SAMPLES_S)
        deadline = math.inf
        if self._runtime_s and self._outcome is Outcome.EXITED and self._status is None:
            deadline = self.started + self._runtime_s
            if now >= deadline:
                self.stop(self._grace_s, Outcome.TIMED_OUT)
        if now >= self._kill_at:
            linux.send(linux.descendants(), signal.SIGKILL)
            self._kill_at = now + _KILL_AGAIN_S
        self.wake_at = min(self._sample_at, deadline, self._kill_at)

    def result(self, output: Capture) -> Ended:
        status, message = self._status or 0, ""
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            message = f"Signal {number} ({signal.strsignal(number)}) ended it."
        if self._outcome is Outcome.TIMED_OUT:
            message = f"It reached its run-time limit of {show_duration(self._runtime_s or 0)}."
        return Ended(
            time.time(),
            self._outcome,
            exit_code(status),
            self._user_s,
            self._kernel_s,
            self._peak_memory_bytes(),
            output.total_bytes,
            output.dropped_bytes,
            message,
        )

    def _peak_memory_bytes(self) -> int | None:
        # A child shares our memory until it execs, so the kernel's peak is never below our own.
        if self._largest_kib > Attempt._own_kib:  # Ours only grows, so it is seldom asked for.
            own_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            Attempt._own_kib = own_kib + _OWN_MEMORY_MARGIN_KIB
        largest = self._largest_kib * 1024 if self._largest_kib > Attempt._own_kib else 0
        return max(largest, self._sampled_bytes) or None
