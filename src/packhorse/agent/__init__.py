"""Processes on a node.

The agent (`daemon`, `link`, `work`, `spool`, `pool`) talks to the head and starts no task itself.
Runners (`forkserver`, `runner`, `attempt`, `launch`) do, as the task's owner, and write what
happens to each lease's journal.
"""
