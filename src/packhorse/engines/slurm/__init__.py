"""Slurm's commands: what to say to them, and what their answers mean.

Only the one-letter fields of squeue and sinfo are read. Their JSON changes with each release.
"""
