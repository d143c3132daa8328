"""What an earlier release stored opens whole. Each file holds the rows that its release wrote."""

import json
from contextlib import closing

import msgspec
import pytest
from alembic import command
from alembic.config import Config
from simulation.invariants import check_invariants
from sqlalchemy import MetaData
from support import CASES, home_with

from packhorse.protocol.place import place_of
from packhorse.scheduler.restore import restore
from packhorse.store.backends import database_at
from packhorse.store.database import Store
from packhorse.store.reader import Reader, reading
from packhorse.store.schema import MIGRATIONS


def fill(home, revision, rows):
    with closing(database_at(place_of(home))) as database, database.engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)
        (metadata := MetaData()).reflect(connection)
        for table, values in rows.items():
            connection.execute(metadata.tables[table].insert(), values)


def is_within(old, new):
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    return old == new


@pytest.mark.parametrize("revision", ["0001"])
def test_a_store_of_an_earlier_format_opens_whole(new_store, tmp_path, revision):
    rows = json.loads((CASES / f"store-{revision}.json").read_text())
    fill(home := home_with(new_store(), tmp_path), revision, rows)
    with closing(Store(home)) as store, reading(store.database.engine) as reader:
        state = restore(Reader.snapshot(reader))
        records = {row["id"]: reader.job(row["id"]) for row in rows["jobs"]}
    check_invariants(state)
    for row in rows["jobs"]:
        old, new = json.loads(row["record"]), json.loads(msgspec.json.encode(records[row["id"]]))
        assert sorted(old.pop("nodes_used", [])) == sorted(new.get("nodes_used", []))
        assert is_within(old, new)
    assert [job.counts().running for job in state.jobs.values()] == [4, 0, 0]
    assert (state.settings.task_retries, state.settings.backfill_lookahead) == (7, 1000)
    assert "quick" in state.nodes["n1"].groups
