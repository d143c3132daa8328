"""Integrates 4 / (1 + x^2) over 0..1. Each rank takes every size-th strip.

hpc job submit --wait --numcores 8 mpiexec python -m mpi4py pi.py
"""

import socket

from mpi4py import MPI

STRIPS = 1_000_000

world = MPI.COMM_WORLD
middles = ((strip + 0.5) / STRIPS for strip in range(world.rank, STRIPS, world.size))
pi = world.reduce(sum(4 / (1 + x * x) for x in middles) / STRIPS)
hosts = world.gather(socket.gethostname())
if world.rank == 0:
    print(f"pi = {pi:.8f} from {world.size} ranks on {', '.join(sorted(set(hosts)))}")
