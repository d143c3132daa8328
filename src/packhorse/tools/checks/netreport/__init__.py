"""The network troubleshooting report: each node describes itself, and the head compares them."""

from packhorse.tools.checks.netreport.judging import judge
from packhorse.tools.checks.netreport.probing import probe

__all__ = ["judge", "probe"]
