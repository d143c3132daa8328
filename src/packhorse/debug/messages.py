"""What passes between the client and the debugger's program on a node, as msgpack in frames."""

import msgspec


class _Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Prepare(_Message):
    """Comes first, and is answered with Prepared."""

    program: str  # Absolute, or in the job's directory.
    args: list[str]
    env: dict[str, str]
    is_python: bool
    python: str
    working_directory: str
    at_end: str  # A shell line.


class RunLine(_Message):
    """Is answered with Exited."""

    line: str


class CheckLibraries(_Message):
    """Is answered with Lacking."""


class ListSources(_Message):
    """For the relay of a session's host. Is answered with Listed."""


class LibraryPiece(_Message):
    name: str
    data: bytes


class Launch(_Message):
    """Goes to the first node alone. Exited follows when the launcher has."""

    ranks_by_node: dict[str, int]
    mpiexec: str
    mpiexec_args: list[str]


class Talk(_Message):
    """To or from a rank's debugger."""

    rank: int
    data: bytes


class Trace(_Message):
    """Asks for a Python rank's stack, and brings it back."""

    rank: int
    text: str = ""


class Interrupt(_Message):
    """Has SIGINT sent to a rank's debugger."""

    rank: int


class Prepared(_Message):
    directory: str  # The job's, with links resolved.


class Lacking(_Message):
    libraries: list[str]


class Listed(_Message):
    digests: dict[str, bytes]  # Of the Python files in the job's directory.


class Exited(_Message):
    exit_code: int


class Refused(_Message):
    """In place of any answer."""

    cause: str
    fix: str


class Arrived(_Message):
    rank: int


class Printed(_Message):
    rank: int | None  # None for the launcher and the scripts.
    is_error: bool
    data: bytes


class Left(_Message):
    rank: int
    exit_code: int | None  # None if the launcher killed it.


ToNode = (
    Prepare
    | RunLine
    | CheckLibraries
    | ListSources
    | LibraryPiece
    | Launch
    | Talk
    | Trace
    | Interrupt
)
Answer = Prepared | Lacking | Listed | Exited | Refused
News = Arrived | Talk | Trace | Printed | Left

decode_order = msgspec.msgpack.Decoder(ToNode).decode
decode_report = msgspec.msgpack.Decoder(Answer | News).decode
