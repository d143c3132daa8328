"""Processes on a node.

The agent (`daemon`, `link`, `spool`, `pool`) talks to the head and starts no task itself. Runners
(`forkserver`, `runner`, `attempt`, `launch`) do, and write what happens to each lease's journal.
"""
