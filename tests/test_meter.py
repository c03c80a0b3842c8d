import itertools
import time

from var_jax import meter


def test_a_phase_is_charged_only_its_own_time(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    with meter.phase("unheard"):
        meter.count(tokens=9)
    with meter.reading() as reading, meter.phase("search"):
        for _ in range(2):
            with meter.phase("decode"):
                meter.count(tokens=3)
    assert (reading.seconds, reading.counts) == ({"decode": 2, "search": 3, "other": 2}, {"tokens": 6})
