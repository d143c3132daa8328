"""`hpc lizard`: finds what a cluster can do with HPL, by running it as ordinary jobs.

`screening`, `search` and `forecast` decide, `jobs` runs, and `tuning` joins them. `node`,
`processor`, `program` and `launch` run inside the tasks.
"""
