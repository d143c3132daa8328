"""Opens the database, durable and at the current schema."""

import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from packhorse.model.errors import Unavailable
from packhorse.protocol.home import Home
from packhorse.store import tables

MIGRATIONS = Path(__file__).with_name("migrations")


def open_store(home: Home) -> Engine:
    return open_database(home.store)


def open_database(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)))

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # The driver would begin no transaction for reads or for schema changes.
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    try:
        with engine.begin() as connection:
            _migrate(connection)
    except DBAPIError as error:
        raise Unavailable("bad-store", f"Cannot open the store {path}: {error.orig}.") from None
    return engine


def _migrate(connection: Connection) -> None:
    found = None
    if inspect(connection).has_table("alembic_version"):
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found == tables.REVISION:
        return
    if found and found > tables.REVISION:
        raise Unavailable(
            "store-too-new",
            f"The store has format {found}; this Packhorse reads up to {tables.REVISION}.",
            "Upgrade Packhorse.",
        )
    # Importing Alembic would slow down every start.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
