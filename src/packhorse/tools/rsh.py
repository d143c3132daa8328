"""`packhorse-rsh NODE WORD...`: what MPI launchers call in place of ssh.

It runs a shell line on another node of the same task, as the task's owner, and nowhere else.
"""

import os
import sys

from packhorse.client.logins import chosen_head
from packhorse.model.errors import InvalidInput, PackhorseError
from packhorse.model.node_checks import check_node_name
from packhorse.protocol.home import Home
from packhorse.protocol.streams import NODE_VARIABLE, SLOT_VARIABLE
from packhorse.tools.remote import Remote

_OUR_FAILURE = 255  # As ssh's.


def run(node: str, line: str) -> int:
    if node.lower() == os.environ.get(NODE_VARIABLE, "").lower():
        os.execvp("bash", ["bash", "-c", line])
    check_node_name(node)
    head, slot = chosen_head(None, Home()), os.environ.get(SLOT_VARIABLE)
    if not (head and slot):
        cause = f"{node} is not a node of this task."
        raise InvalidInput("outside-allocation", cause, "Ask for more with --numnodes.")
    for piece in Remote(head, int(slot), node).run(line, sys.stdin.fileno()):
        for file, data in ((sys.stdout, piece.stdout), (sys.stderr, piece.stderr)):
            file.buffer.write(data)
            file.buffer.flush()
    assert piece.exit_code is not None
    return piece.exit_code


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit("Usage: packhorse-rsh NODE COMMAND...")
    try:
        exit_code = run(sys.argv[1], " ".join(sys.argv[2:]))
    except PackhorseError as error:
        print(f"packhorse-rsh: {error}", file=sys.stderr)
        exit_code = _OUR_FAILURE
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
