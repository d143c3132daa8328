"""Pure decisions: no clock, disk or socket.

Users (`submission`, `control`) and nodes (`events`) change a `State`. `step.schedule` then decides
what runs, and `State.drain` hands over what must be stored and, after that, sent.
"""
