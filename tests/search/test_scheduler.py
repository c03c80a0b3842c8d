import numpy as np
import pytest

from var_jax.search.scheduler import Job, Room, Scheduler
from var_jax.search.settings import SearchSettings


def test_a_row_draws_from_a_stored_prompts_queue_and_else_has_the_next_prompt_stored():
    scheduler = Scheduler(prompts=3, samples=3, room=Room(rows=3, slots=2, seats=2, replicas=1))
    assert scheduler.refill() == ({0: 0, 1: 1}, {0: Job(0, 0), 1: Job(0, 1), 2: Job(1, 0)})
    scheduler.release([1])
    assert scheduler.refill() == ({}, {1: Job(0, 2)})
    scheduler.release([0, 1])
    assert scheduler.refill() == ({0: 2}, {0: Job(1, 1), 1: Job(2, 0)})
    assert [scheduler.slot_of(row) for row in range(3)] == [1, 0, 1] and not scheduler.prompts_wait


def simulate(lengths, settings, replicas):
    """Checks every seating on the way. Gives the share of rows' steps that drew a token while prompts waited."""
    room = Room.for_search(settings, *lengths.shape, replicas)
    scheduler, left, used = Scheduler(*lengths.shape, room), np.zeros(room.rows), []
    in_slot, running, jobs = {}, {}, []
    while scheduler.unfinished:
        stored, started = scheduler.refill()
        in_slot, running, jobs = in_slot | stored, running | started, [*jobs, *started.values()]
        left[list(started)] = [lengths[job] for job in started.values()]
        seat, occupant, read = scheduler.seating(np.ones(room.slots, int))
        for row, job in running.items():
            assert occupant[seat[row]] == row and in_slot[seat[row] // room.seats] == job.prompt
            assert seat[row] * replicas // len(occupant) == row * replicas // room.rows
        assert read.sum() == len({job.prompt for job in running.values()})
        drawn = left.clip(0, settings.slice_tokens)
        used += [drawn.mean() / settings.slice_tokens] * scheduler.prompts_wait
        left -= drawn
        scheduler.release([row for row in running if not left[row]])
        running = {row: job for row, job in running.items() if left[row]}
    assert sorted(jobs) == list(np.ndindex(lengths.shape))
    return np.mean(used or [1])


@pytest.mark.parametrize(("samples", "replicas"), [(1, 1), (8, 1), (16, 1), (8, 8)])
def test_rows_stay_busy_under_uneven_lengths(samples, replicas):
    lengths = np.exp(np.random.default_rng(0).uniform(np.log(32), np.log(2048), (1024 // samples, samples))).round()
    assert simulate(lengths, SearchSettings(), replicas) > 0.9


def test_every_job_runs_once_in_any_room():
    rng = np.random.default_rng(0)
    for _ in range(100):
        prompts, samples, rows, seats, replicas = rng.integers(1, 9, 5).tolist()
        simulate(rng.integers(1, 99, (prompts, samples)), SearchSettings(rows=rows, rows_per_prompt=seats), replicas)
