"""The Unix account that a daemon runs under, which is the one user that it serves."""

import os
import pwd


def own_account() -> dict[str, str]:
    """As the variables that a login sets."""
    try:
        entry = pwd.getpwuid(os.getuid())
        name, home, shell = entry.pw_name, entry.pw_dir, entry.pw_shell
    except KeyError:  # Containers are often run under a number that has no name.
        name, home, shell = str(os.getuid()), os.environ.get("HOME", "/"), ""
    return {"USER": name, "LOGNAME": name, "HOME": home, "SHELL": shell or "/bin/sh"}
