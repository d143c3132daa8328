"""A client of sessions, and the hosts of those sessions, under one debugger.

The client runs here, and notes each session that it opens. A host's sub-task only holds its place:
the debugger starts a relay beside it, and that starts the host as it would a rank.
"""
