import shutil

import pytest
from simulation.world import World
from sqlalchemy import event

from packhorse.store import schema
from packhorse.store.sqlite import Sqlite


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "store.sqlite"
    engine = Sqlite(path).engine
    with engine.begin() as connection:
        schema.migrate(connection, path)
    engine.dispose()
    return path


@pytest.fixture
def make_world(empty_store, tmp_path):
    engine = Sqlite(shutil.copy(empty_store, tmp_path / "store.sqlite")).engine
    # No simulated crash reaches the disk, so waiting for it would only cost time.
    event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
    worlds = []

    def make(kind=World, **options):
        worlds.append(kind(engine, **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.connection.close()
    engine.dispose()
