"""Times one workload."""

import contextlib
import dataclasses
import itertools
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import tqdm

from var_jax import meter
from var_jax.data.prompts import Ruler
from var_jax.data.readers.source import ReadSettings
from var_jax.data.record import each
from var_jax.evaluation.predict import sample
from var_jax.qwen.lora import LoraSettings
from var_jax.qwen.policy import Policy
from var_jax.search.settings import SearchSettings
from var_jax.storage import Path
from var_jax.training.cold_start import ColdStartSettings
from var_jax.training.grpo_settings import GrpoSettings
from var_jax.training.trainer import Report
from var_jax.workflows import stages
from var_jax.workflows.assistant import Assistant
from var_jax.workflows.prepare import prepare
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.speed import floors, routes, subjects
from var_jax.workflows.speed.subjects import RandomRecords
from var_jax.workflows.speed.workloads import Workload

Figures = dict[str, Any]
Steps = Callable[[Policy, RandomRecords, RunSettings], Iterator[Report]]
_REPORTED = ("padding", "logprob_gap", "reply_tokens", "backtracks", "rejections")


def _settings(workload: Workload) -> RunSettings:
    whole = workload.whole_method
    stage: dict[str, Any] = {name: getattr(workload, name) for name in ("train_vision", "row_tokens", "remat")}
    stage |= {"steps": 1 + workload.repeats, "batch_size": workload.prompts, "lora": LoraSettings(workload.lora_rank)}
    grpo = GrpoSettings(
        **stage,
        group_size=max(workload.samples, 2),
        kl_weight=GrpoSettings.kl_weight * whole,
        rewards={"acc": 1.0, "fmt": 1.0, "geo": 1.0, "sem": float(whole)},
        reward_functions=(f"{subjects.__file__}:{subjects.arbitrary.__name__}",),
    )
    search = SearchSettings(
        max_tokens=workload.reply_tokens,
        max_children=workload.reply_tokens,  # So that rejections, too, end only with the budget.
        temperature=1.0,
        validators=SearchSettings.validators * whole,
        rows=workload.rows,
    )
    return RunSettings(search=search, cold_start=ColdStartSettings(**stage), grpo=grpo)


def _ask(policy: Policy, records: RandomRecords, settings: RunSettings) -> Iterator[Report]:
    assistant, query = Assistant(policy, settings.search), records[0].query
    return ({"reply_tokens": assistant.ask(query.question, query.images).tokens_spent} for _ in itertools.count())


def _evaluate(policy: Policy, records: RandomRecords, settings: RunSettings) -> Iterator[Report]:
    queries = [record.query for record in each(records)]
    seeds = itertools.count()
    while True:
        spent = sum(
            reply.tokens_spent for _, reply in sample(policy, queries, settings.search, lambda _: (next(seeds),))
        )
        yield {"reply_tokens": spent / len(queries)}


def _timed(workload: Workload, launched: float, profile: str) -> Figures:
    """The first step, from the process's launch, and then the median of the others, phase by phase."""
    settings = _settings(workload)
    with meter.reading() as setting_up:
        policy = subjects.random_policy(workload)
    config, dtype = policy.config, policy.dtype
    steps = STEPS[workload.job](policy, RandomRecords(workload, policy.tokenizer), settings)
    del policy  # As in a run, where only the trainer holds weights.

    def step() -> tuple[float, meter.Reading, Report]:
        with meter.reading() as reading:
            report = next(steps)
        return sum(reading.seconds.values()), reading, report

    first = step()
    figures: Figures = {"start_to_first_s": time.time() - launched - setting_up.seconds["weights"]}
    with jax.profiler.trace(profile) if profile else contextlib.nullcontext():
        later = [step() for _ in range(workload.repeats)] or [first]
    seconds, reading, report = sorted(later, key=lambda each: each[0])[len(later) // 2]
    figures["peak_bytes"] = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    steps = iter(())  # Frees the device for the ceilings.

    counts, ceilings = reading.counts, floors.ceilings(dtype)
    least = floors.floors(config, dtype, counts, ceilings, reference=workload.whole_method)
    figures |= {"seconds": seconds, "floor_s": sum(least.values()), "each_s": [each[0] for each in later]}
    figures["phases"] = {
        name: {"seconds": spent, "floor_s": least.get(name)} for name, spent in reading.seconds.items()
    }
    figures["host_s"] = sum(reading.seconds.get(name, 0) for name in meter.HOST_PHASES)
    figures["decode_steps"] = counts["decode_steps"]
    if steps_taken := counts["decode_steps"]:
        figures["decode_ms"] = 1000 * reading.seconds["decode"] / steps_taken
        figures["decode_floor_ms"] = 1000 * least["decode"] / steps_taken
    if counts["rows_offered"] and not workload.whole_method:  # There it would be the verifier's.
        figures["useful_rows"] = counts["rows_used"] / counts["rows_offered"]
    if counts["trained_tokens"]:
        figures["repeated_prompts"] = 1 - counts["trained_tokens"] / report["tokens"]
    return figures | {name: report[name] for name in _REPORTED if name in report} | {"ceilings": ceilings._asdict()}


def _records(workload: Workload) -> Figures:
    """`prepare`, on a JSON Lines file whose images are all different."""
    policy = subjects.random_policy(dataclasses.replace(workload, model="tiny"))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "records.jsonl")
        with file.open("w") as lines:
            for index, record in enumerate(each(RandomRecords(workload, policy.tokenizer))):
                Path(folder, f"{index}.jpg").write_bytes(record.query.images[0])
                line = {"images": [f"{index}.jpg"], "question": record.query.question, "answer": record.answer}
                print(json.dumps(line | {"boxes": [box.to_list() for box in record.boxes or ()]}), file=lines)
        tqdm.tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which would outlive this process.
        started = time.perf_counter()
        prepare(ReadSettings(source=str(file)), Path(folder, "prepared"), Ruler(policy.limits))
        seconds = time.perf_counter() - started
    return {"seconds": seconds, "records_per_s": workload.prompts / seconds}


STEPS: dict[str, Steps] = {
    "grpo": lambda *given: stages.reinforce(*given).steps,
    "sft": lambda *given: stages.cold_start(*given).steps,
    "ask": _ask,
    "evaluate": _evaluate,
}
OTHERS = {"records": _records, "routes": routes.check, "attention": routes.growth}


def run(workload: Workload, launched: float, profile: str = "") -> Figures:
    return _timed(workload, launched, profile) if workload.job in STEPS else OTHERS[workload.job](workload)
