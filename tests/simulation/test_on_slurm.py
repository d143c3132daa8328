"""Random work on a fake Slurm that ends allocations at random."""

import pytest
from simulation.slurm_world import SlurmWorld
from simulation.test_faults import HEAD_FAULTS, WORK, seeds

from packhorse import JobSpec, JobState, Sweep, TaskSpec

SLURM = {"slurm_acts": 40, "time_passes": 0.5}
USERS = {"meddle": 6, "requeue_ended": 1}
SLURM_FAULTS = {"preempt": 1, "end_abruptly": 1, "lose_node": 1}


@pytest.mark.parametrize("seed", seeds(4, 50))
def test_faults_lose_no_work_and_leave_no_allocation(make_world, seed):
    world = make_world(SlurmWorld, seed=seed)
    for _ in range(500):
        world.step(WORK | SLURM | USERS | HEAD_FAULTS | SLURM_FAULTS)
    world.heal_and_drain()
    assert world.results


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_every_job_that_is_accepted_gets_allocations_that_suit_it(make_world, seed):
    world = make_world(SlurmWorld, seed=seed)
    for _ in range(400):
        world.step(WORK | SLURM)
    world.heal_and_drain()
    records = world.read(lambda reader: list(map(reader.job, world.acknowledged)))
    assert [each.history[-1] for each in records if "Slurm" in each.history[-1][2]] == []


@pytest.mark.parametrize("seed", seeds(2, 10))
def test_a_failing_head_or_network_reruns_nothing(make_world, seed):
    world = make_world(SlurmWorld, seed=seed)
    job = world.submit(JobSpec(tasks=[TaskSpec("fine", sweep=Sweep(1, 300))]))
    world.turn()
    for _ in range(300):
        world.step({"progress": 50, "slurm_acts": 20} | HEAD_FAULTS)
    world.heal_and_drain()
    assert world.acknowledged[job.id] is JobState.FINISHED
    assert list(world.starts.values()) == [1] * 300
