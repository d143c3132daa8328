"""MPI latency and throughput between pairs of nodes.

`plan` gives the run's job a `survey` of each node and a `measure` of each pair. Those report a
fault and succeed, since a task that fails counts against all its nodes. `judge` lays the blame.
"""

from packhorse.tools.checks.pingpong.judging import judge
from packhorse.tools.checks.pingpong.launching import measure, survey
from packhorse.tools.checks.pingpong.planning import plan

__all__ = ["judge", "measure", "plan", "survey"]
