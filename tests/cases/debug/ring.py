"""As ring.c."""

import sys

from doubling import twice
from mpi4py import MPI


def main(fault=""):
    world = MPI.COMM_WORLD
    rank, size = world.rank, world.size
    mine = 10 * rank + 7
    corners = [{"x": rank, "y": 1}, {"x": 2, "y": size}]
    print(f"hello from {rank}")
    mine = twice(mine)  # first
    if fault == "crash" and rank == 1:  # second
        print(corners[2])  # crash
    if fault == "deadlock" and rank == 0:
        world.recv(source=size - 1)  # low waits
    if fault == "deadlock" and rank == size - 1:
        world.recv(source=0)  # high waits
    total = world.allreduce(mine)  # reduce
    if rank == 0:
        print(f"sum {total}", file=sys.stderr)  # sum


main(*sys.argv[1:])
