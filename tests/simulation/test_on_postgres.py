"""Random work under random faults, with PostgreSQL as the store."""

from contextlib import closing

import pytest
from simulation.test_faults import HEAD_FAULTS, NODE_FAULTS, USERS, WORK
from simulation.world import World

from packhorse.protocol.home import Home
from packhorse.protocol.place import parse_place, remember
from packhorse.store.database import Store


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_faults_lose_no_work_and_give_no_second_result(postgres, tmp_path, seed):
    home = Home(tmp_path)
    remember(home, parse_place(postgres.url(), home))
    with closing(Store(home)) as store:
        world = World(store.database.engine, seed=seed)
        with world.connection:
            for _ in range(500):
                world.step(WORK | USERS | HEAD_FAULTS | NODE_FAULTS)
            world.heal_and_drain()
    assert world.results
