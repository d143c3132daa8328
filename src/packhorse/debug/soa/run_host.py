"""The script that the debugger runs on a node, in the interpreter that the host would choose."""

import sys

from packhorse.soa.host import program as host

if __name__ == "__main__":
    del sys.path[0]  # Our neighbours would hide the service's modules of their names.
    sys.argv.append(host.PYTHON_IS_CHOSEN)
    host.main()
