"""Unix accounts."""

import os
import pwd


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Containers are often run under a number that has no name.
        return str(uid)


def login_variables(entry: pwd.struct_passwd) -> dict[str, str]:
    name, shell = entry.pw_name, entry.pw_shell or "/bin/sh"
    return {"USER": name, "LOGNAME": name, "HOME": entry.pw_dir, "SHELL": shell}


def own_account() -> pwd.struct_passwd:
    uid = os.getuid()
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return pwd.struct_passwd(
            (str(uid), "", uid, os.getgid(), "", os.environ.get("HOME", "/"), "")
        )
