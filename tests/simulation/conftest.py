import pytest
from simulation.world import World
from sqlalchemy import event

from packhorse.store import schema
from packhorse.store.sqlite import Sqlite


@pytest.fixture
def make_world(tmp_path):
    engine = Sqlite(tmp_path / "store.sqlite").engine
    with engine.begin() as connection:
        schema.migrate(connection, tmp_path)
    engine.dispose()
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
