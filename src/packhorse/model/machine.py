"""What an agent reports of its node."""

from msgspec import Struct


class Machine(Struct, frozen=True):
    hostname: str
    sockets: list[int]  # The number of cores in each.
    memory_mb: int
    gpus: list[str] = []
    mac_addresses: list[str] = []
    guid: str = ""
    enforces_memory: bool = False
    version: str = ""
    roles: list[str] = []  # Those that `hpc up` gave it; none for a node that joined.
