import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from packhorse import Unavailable
from packhorse.model.records import Changes, Chunk, Counters, Run
from packhorse.store import tables
from packhorse.store.database import MIGRATIONS, open_database
from packhorse.store.reader import reading
from packhorse.store.writer import Writer


@pytest.fixture
def engine(tmp_path):
    engine = open_database(tmp_path / "store.sqlite")
    yield engine
    engine.dispose()


def test_the_migrations_make_the_tables_that_the_code_uses(engine):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == tables.REVISION
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_rows_are_in_the_order_of_their_records():
    assert tuple(tables.runs.c.keys()) == Run.__struct_fields__
    assert tuple(tables.chunks.c.keys()) == Chunk.__struct_fields__


def test_commits_are_synced(engine):
    with engine.connect() as connection:
        settings = ("journal_mode", "synchronous")
        assert [connection.exec_driver_sql(f"PRAGMA {s}").scalar() for s in settings] == ["wal", 2]


def test_a_batch_that_fails_leaves_nothing(engine):
    writer = Writer(engine)
    with pytest.raises(sqlite3.Error):
        writer.commit([*writer.prepare(Changes(counters=Counters(job=7))), ("NO SQL", [()])])
    writer.close()
    with reading(engine) as reader:
        assert reader.snapshot().counters.job == 0


def test_a_store_from_a_later_release_is_refused(engine, tmp_path):
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="Upgrade Packhorse"):
        open_database(tmp_path / "store.sqlite")
