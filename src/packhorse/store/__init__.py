"""Tables, migrations and queries.

`database` opens a home's store for its head, on the `backend` that `backends` chooses. `writer`
commits the scheduler's changes, and `reader` and its parts answer queries. `upkeep` does the work
of `hpc store`.
"""
