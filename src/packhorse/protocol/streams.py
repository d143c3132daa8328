"""Calls on a stream: a process on another node of a task, with its input and output.

The agent keeps all of a stream's state, and the head only passes calls on. Every call may be
repeated, so a stream outlives a broken connection or a restart of the head. Data moves one piece
at a time, on request, which is all the flow control that it takes.
"""

from msgspec import Struct

PIECE_BYTES = 2**16
NODE_VARIABLE = "PACKHORSE_NODE"
SLOT_VARIABLE = "PACKHORSE_SLOT"


class Open(Struct, tag=True):
    command: str
    directory: str
    env: dict[str, str]


class Write(Struct, tag=True):
    offset: int
    data: bytes  # Empty for the end of the input.


class Read(Struct, tag=True):
    piece: int  # From 0. Asking for one confirms the one before.


Call = Open | Write | Read


class Reply(Struct, omit_defaults=True):
    known: bool = True  # False if the lease or stream is not there, or not yet.
    input_bytes: int = 0  # How much the process has been given.
    stdout: bytes = b""
    stderr: bytes = b""
    exit_code: int | None = None  # Set in the last piece.
