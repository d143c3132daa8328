"""systemd units for a machine's daemons, and the account that its head runs under."""

import os
import pwd
import re
import subprocess
from pathlib import Path

import msgspec

from packhorse.client import daemons
from packhorse.client.housekeeping import closed_to_users, furnish, holding
from packhorse.client.local import LocalCluster
from packhorse.model.errors import Forbidden, InvalidInput, Unavailable
from packhorse.protocol.home import Home, write_atomically
from packhorse.protocol.options import options_of, save

UNIT_DIRECTORY = Path("/etc/systemd/system")
ACCOUNT = "packhorse"

_UNIT = """\
[Unit]
Description=Packhorse {what}
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target

[Service]
Environment={home}
ExecStart={command}
Restart=on-failure
RestartSec=2
{own}
[Install]
WantedBy=multi-user.target
"""
_OF_THE_HEAD = """\
User={account}
NoNewPrivileges=yes
ProtectSystem=full
"""
_OF_AN_AGENT = """\
# The agent makes cgroups for tasks and stops them itself; one that runs out of memory ends alone.
Delegate=yes
KillMode=mixed
OOMPolicy=continue
TasksMax=infinity
LimitMEMLOCK=infinity
"""


def require_root() -> None:
    if os.getuid() != 0:
        raise Forbidden("needs-root", "Only root can install services.", "Use sudo.")


def install(
    local: LocalCluster, directory: Path = UNIT_DIRECTORY, account: str = ACCOUNT
) -> list[str]:
    """Write the unit files. Returns the names of the units to enable."""
    require_root()
    home = local.home
    with holding(home):
        furnish(home)
        directory.mkdir(parents=True, exist_ok=True)
        agents = local.agents(options_of(home))
        units = [f"packhorse-agent@{agent.node}.service" for agent in agents]
        agent_unit = _unit(home, "agent of the node %i", "--node=%i", _OF_AN_AGENT)
        write_atomically(directory / "packhorse-agent@.service", agent_unit, 0o644)
        if local.membership():
            return units
        _hand_over(local, account)
        head_unit = _unit(home, "head", "--head", _OF_THE_HEAD.format(account=account))
        write_atomically(directory / "packhorse-head.service", head_unit, 0o644)
        return ["packhorse-head.service", *units]


def enable(local: LocalCluster, units: list[str]) -> None:
    """Have systemd run the daemons from now on, in place of any that were started by hand."""
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", *units)
    local.down()
    _run("systemctl", "start", *units)


def _unit(home: Home, what: str, argument: str, own: str) -> bytes:
    words = (_quoted(word.replace("$", "$$")) for word in daemons.python("packhorse"))
    command = f"{' '.join(words)} service run {argument}"
    variable = _quoted(f"PACKHORSE_HOME={home.root}")
    return os.fsencode(_UNIT.format(what=what, home=variable, command=command, own=own))


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("\n", "\\n")
    return escaped if re.fullmatch(r"[\w/.=-]+", word) else f'"{escaped}"'


def _hand_over(local: LocalCluster, account: str) -> None:
    """Give the head's files to its account. A head that is running goes on under that."""
    home, options = local.home, options_of(local.home)
    if not re.fullmatch(r"[a-z_][\w.-]*", account, re.ASCII):
        raise InvalidInput("bad-value", f"{account!r} cannot name an account.")
    if closed := closed_to_users(home):
        cause = f"The account {account} could not run the head, since {closed} is closed to it."
        raise InvalidInput("closed-directory", cause, "Install Packhorse under /opt, for one.")
    try:
        entry = pwd.getpwnam(account)
    except KeyError:
        system = ("--system", "--user-group", "--no-create-home", "--shell=/usr/sbin/nologin")
        _run("useradd", *system, f"--home-dir={home.root}", account)
        entry = pwd.getpwnam(account)
    restart = local.is_up() and options.account != account
    daemons.stop([local.head] if restart else [])
    local.head.pid_file.touch(0o600)
    owned = [home.root, local.head.pid_file, *home.root.glob(f"{home.store.name}*")]
    for path in (*owned, *home.root.glob(home.keys.name), *home.keys.glob("*")):
        os.chown(path, entry.pw_uid, entry.pw_gid, follow_symlinks=False)
    save(home.options, msgspec.structs.replace(options, account=account), 0o644)
    if restart:
        local.head.start(account)


def _run(*command: str) -> None:
    env = os.environ | {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise Unavailable("command-failed", f"This machine has no {command[0]}.") from None
    if done.returncode:
        raise Unavailable("command-failed", f"{command[0]} failed: {done.stderr.strip()}")
