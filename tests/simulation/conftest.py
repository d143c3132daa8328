import pytest
from simulation.world import World
from sqlalchemy import event

from packhorse.store.database import open_database


@pytest.fixture
def make_world(tmp_path):
    engine = open_database(tmp_path / "store.sqlite")
    engine.dispose()
    # No simulated crash reaches the disk, so waiting for it would only cost time.
    event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
    worlds = []

    def make(kind=World, **options):
        worlds.append(kind(engine, **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.writer.close()
    engine.dispose()
