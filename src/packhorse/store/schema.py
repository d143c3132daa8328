"""Brings a database to the current schema, with the same migrations for both kinds."""

import gc
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from packhorse.model.errors import Unavailable
from packhorse.store import tables

MIGRATIONS = Path(__file__).with_name("migrations")
_IN_EVERY_REVISION = {"alembic_version", "cluster", "leases"}


def revision_of(connection: Connection, name: object) -> str | None:
    """None for an empty database. One that holds anything but a store is refused."""
    found = set(inspect(connection).get_table_names())
    if not found:
        return None
    if not found >= _IN_EVERY_REVISION:
        raise Unavailable(
            "not-a-store",
            f"{name} is no Packhorse store, and holds other tables, such as {min(found)}.",
            "Name an empty database.",
        )
    revision: str = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision > tables.REVISION:
        raise Unavailable(
            "store-too-new",
            f"{name} has format {revision}; this Packhorse reads up to {tables.REVISION}.",
            "Upgrade Packhorse.",
        )
    return revision


def migrate(connection: Connection, name: object) -> None:
    if revision_of(connection, name) == tables.REVISION:
        return
    # Importing Alembic would slow down every start.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    # Alembic leaves cursors in cycles. Once the head has frozen its objects, those would keep
    # SQLite from ever closing the file.
    gc.collect()
