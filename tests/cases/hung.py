"""Ranks 0 and 1 each wait to receive first. Rank 3 frees them once the file `go` is there."""

import os
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def mpi_swap():
    if world.rank == 0:
        world.Recv(bytearray(1), tag=0)  # first
    else:
        world.Recv(bytearray(1), tag=1)  # second


os.nice(19)  # Waiting ranks spin.
with open("started", "a") as ledger:
    ledger.write(f"{world.rank}\n")
if world.rank < 2:
    mpi_swap()
if world.rank == 3:
    while not os.path.exists("go"):
        time.sleep(0.1)
    for peer in range(2):
        world.Send(b"!", peer, tag=peer)
world.Barrier()  # third
