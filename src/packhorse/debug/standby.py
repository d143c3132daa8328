"""A process that acts when its input ends, and so however the debugger does."""

import subprocess
import sys


def stand_by(module: str, *arguments: str, output: int) -> subprocess.Popen[bytes]:
    """It loads the module's `main` only then, which leaves the CPU to what is starting."""
    code = f"import sys; sys.stdin.read(); from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
