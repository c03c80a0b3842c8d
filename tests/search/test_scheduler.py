from var_jax.search.scheduler import Job, Scheduler


def test_rows_draw_from_their_prompts_queue_and_a_slot_moves_on_only_when_idle():
    scheduler = Scheduler(prompts=2, samples=3, slots=1, rows_per_slot=2)
    assert scheduler.refill() == ({0: 0}, {0: Job(0, 0), 1: Job(0, 1)})
    scheduler.release(1)
    assert scheduler.refill() == ({}, {1: Job(0, 2)})
    scheduler.release(1)
    assert scheduler.refill() == ({}, {})
    scheduler.release(0)
    assert scheduler.unfinished
    assert scheduler.refill() == ({0: 1}, {0: Job(1, 0), 1: Job(1, 1)})
