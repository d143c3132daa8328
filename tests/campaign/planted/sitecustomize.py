"""Bugs to plant in Packhorse's processes, to show that the checker finds them.

Python imports this at start. The name of the bug is in the file `bug` beside it.
"""

from pathlib import Path


def forgetful_head():
    """It takes an agent that connects again for one that has lost its journals."""
    from packhorse.scheduler import events

    reconcile = events.reconcile
    events.reconcile = lambda state, node, machine, epoch, held: reconcile(
        state, node, machine, epoch, ()
    )


def untidy_runner():
    """It ends a task when the command exits, and leaves what that has started."""
    from packhorse.agent.attempt import Attempt

    reap = Attempt.reap

    def reap_only_the_first(attempt):
        reap(attempt)
        attempt.gone = attempt._status is not None

    Attempt.reap = reap_only_the_first


def lossy_store():
    """It drops the output of one sub-task in fifty."""
    from packhorse.scheduler.results import LeaseUpdate

    keep = LeaseUpdate._output
    LeaseUpdate._output = lambda self, output: (
        self._lease.instances[0] % 50 == 7 or keep(self, output)
    )


BUGS = {each.__name__: each for each in (forgetful_head, untidy_runner, lossy_store)}

if __name__ == "sitecustomize":
    BUGS[Path(__file__).with_name("bug").read_text()]()
