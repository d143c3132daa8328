"""A backup is one SQLite file, whatever the store is: its tables, and one with the home's keys."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Column, Connection, LargeBinary, MetaData, Table, Text, inspect, select

from packhorse.model.errors import InvalidInput, NotFound
from packhorse.protocol.home import Home, write_atomically
from packhorse.store import schema, transfer
from packhorse.store.sqlite import Sqlite

_KEYS = Table(
    "backup_keys", MetaData(), Column("name", Text, primary_key=True), Column("data", LargeBinary)
)


def keys_of(home: Home) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in home.keys.glob("[!.]*") if path.is_file()}


def write(source: Connection, keys: dict[str, bytes], path: Path) -> transfer.Counts:
    """The file appears only once it is whole."""
    with transfer.draft_for(path) as draft:
        with transfer.filling(draft) as backup:
            counts = transfer.copy_rows(source, backup)
            _KEYS.create(backup)
            for name, data in keys.items():
                backup.execute(_KEYS.insert().values(name=name, data=data))
        transfer.put_in_place(draft, path)
    return counts


@contextmanager
def opened(path: Path, home: Home) -> Iterator[Connection]:
    """A checked copy of a backup, at the current schema. The file itself is only read."""
    if not path.is_file():
        raise NotFound("no-file", f"There is no file {path}.")
    if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
        raise _not_whole(path, f"part of it is in {log.name}")
    with transfer.draft_for(home.root / "restoring") as draft:
        shutil.copyfile(path, draft)
        with closing(Sqlite(draft, is_draft=True)) as database:
            try:
                with database.engine.connect() as connection:
                    verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
            except Exception as error:
                if not (verdict := database.reason(error)):
                    raise
            if verdict != "ok":
                raise _not_whole(path, verdict.splitlines()[-1])
            with database.explained("read"), database.engine.begin() as connection:
                if not schema.revision_of(connection, path):
                    raise _not_whole(path, "it is empty")
                schema.migrate(connection, path)
                yield connection


def _not_whole(path: Path, why: str) -> InvalidInput:
    cause = f"{path} is not a whole backup: {why}."
    return InvalidInput("bad-backup", cause, "Give a file that `hpc store backup` wrote.")


def restore_keys(backup: Connection, home: Home) -> Path | None:
    """Returns where the home's own keys went, if it had others."""
    has_keys = inspect(backup).has_table(_KEYS.name)
    rows = backup.execute(select(_KEYS)) if has_keys else ()
    keys, own = {Path(name).name: data for name, data in rows}, keys_of(home)
    kept = None
    if any(own.get(name, data) != data for name, data in keys.items()):
        kept = home.keys.rename(transfer.unused_name(home.keys))
    home.keys.mkdir(0o700, exist_ok=True)
    for name, data in keys.items():
        write_atomically(home.keys / name, data, 0o600)
    return kept
