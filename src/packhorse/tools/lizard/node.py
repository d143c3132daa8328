"""What each of Lizard's tasks runs: it carries one order out and prints one reply."""

import os
from pathlib import Path

import msgspec
import psutil

from packhorse.model.errors import InvalidInput, PackhorseError
from packhorse.tools.lizard import launch, orders, processor, program
from packhorse.tools.lizard.orders import Look, Order, Refusal, Reply, Survey


def main() -> None:
    try:
        order = msgspec.json.decode(os.environ.get(orders.VARIABLE, ""), type=Order)
    except msgspec.DecodeError:
        fix = "Run `hpc lizard` of the version that the nodes have."
        raise InvalidInput("bad-order", "This task has no order that it can read.", fix) from None
    reply: Reply
    try:
        reply = _survey(order) if isinstance(order, Look) else launch.run(order)
    except (PackhorseError, OSError) as error:
        reply = Refusal(str(error))
    print(orders.REPLY_MARK + msgspec.json.encode(reply).decode())


def _survey(order: Look) -> Survey:
    return Survey(
        machine=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        cores=processor.physical_cores(os.sched_getaffinity(0)),
        machine_cores=psutil.cpu_count(logical=False) or 0,
        offered_cores=int(os.environ["CCP_NUMCPUS"]),
        free_mb=psutil.virtual_memory().available // 2**20,
        processor=processor.describe(Path("/proc/cpuinfo").read_text()),
        program=program.find(order.hpl, order.mpiexec),
    )
