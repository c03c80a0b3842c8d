"""A job is one stage, in a workdir of its own that is named by all that its result depends on.

So runs share the stages that they have in common, and an edit reruns only what follows from it.
"""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from var_jax import functions, hosts
from var_jax.errors import require
from var_jax.journal import key_of
from var_jax.storage import Path
from var_jax.workflows import claim, models
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluation.run import evaluate
from var_jax.workflows.evaluation.settings import EvaluationSettings
from var_jax.workflows.preflight import open_inputs
from var_jax.workflows.settings import SCENES, RunSettings, ValidationSettings
from var_jax.workflows.sources import slice_of
from var_jax.workflows.sweep.runs import Run
from var_jax.workflows.train import train

EVALUATION = "evaluation"


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path  # STAGES/STAGE/KEY
    settings: RunSettings = dataclasses.field(compare=False)
    after: "Job | None" = dataclasses.field(compare=False)
    run: str = dataclasses.field(compare=False)  # The first that needs it.

    def __str__(self) -> str:
        return f"{self.stage} of {self.run}"

    @property
    def stage(self) -> str:
        return self.folder.parent.name

    @property
    def model(self) -> str:
        """That it makes or evaluates."""
        return self.settings.model if self.stage == EVALUATION else str(files.model_folder(self.folder, self.stage))

    @property
    def has_result(self) -> bool:
        return files.is_finished(self.folder, self.stage)

    @property
    def results(self) -> dict[str, Any]:
        return files.read_json(self.folder / files.RESULTS)["model"]

    @property
    def is_due(self) -> bool:
        """An evaluation is due again while verdicts are missing. No reply is decoded twice."""
        if not self.has_result or self.stage != EVALUATION:
            return not self.has_result
        return any(each.get("unjudged") for each in (self.results, *self.results.get("benchmarks", {}).values()))

    def perform(self) -> None:
        command, shared = "evaluate" if self.stage == EVALUATION else "train", self.folder.parent.parent
        after = self.after.folder.name if self.after else None
        (key,) = Planner(shared).keys({self.stage: self.settings}, self.settings, after)
        require(
            key == self.folder.name, "its model, data or functions have changed since the sweep began; run that again"
        )
        # The key vouches for all that matters. Paths and the like may have changed since the last launch.
        hosts.on_first(claim.write_config, self.folder, command, self.settings)
        if self.stage == EVALUATION:
            evaluate(self.settings, self.model, self.folder, cache=shared)
        else:
            train(self.settings, self.folder, cache=shared)


class _Digests(NamedTuple):
    model: str
    name: str  # Finds the model from anywhere.
    data: dict[str, str]  # By stage.


class Planner:
    """Checks each run's model and data, and opens them once for all runs that name the same."""

    def __init__(self, stages: Path):
        self._stages, self._known = stages, dict[str, _Digests]()

    def _digests(self, settings: RunSettings) -> _Digests:
        named = settings.model, settings.limits, settings.sources, settings.evaluation, settings.judge
        if (key := repr((named, settings.pretrain, settings.search.plain))) not in self._known:
            inputs = open_inputs(settings, self._stages)
            data = {stage: inputs.digests[source] + slice_of(source) for stage, source in settings.sources.items()}
            data[EVALUATION] = key_of({name: task.digest for name, task in inputs.tasks.items()})
            name = SCENES if settings.model == SCENES else models.locate(settings.model).name
            self._known[key] = _Digests(inputs.fingerprint, name, data)
        return self._known[key]

    def keys(self, stages: Mapping[str, RunSettings], whole: RunSettings, after: str | None = None) -> Iterator[str]:
        """Of the stages in turn. The first follows the key `after`, or else the model."""
        model, _, data = self._digests(whole)
        key = after or model
        for stage, settings in stages.items():
            yield (key := key_of(key, data.get(stage), _bearing_on(stage, settings))[:16])

    def jobs(self, run: Run) -> Iterator[Job]:
        """In order. The last is the evaluation."""
        stages = dict.fromkeys(run.settings.stages, run.settings) | {EVALUATION: run.evaluated_under}
        job, model = None, self._digests(run.settings).name
        for (stage, settings), key in zip(stages.items(), self.keys(stages, run.settings), strict=True):
            yield (job := Job(self._stages / stage / key, _alone(stage, settings, model), job, run.name))
            model = job.model


def _bearing_on(stage: str, settings: RunSettings) -> dict[str, Any]:
    """The settings that shape a stage's result. A user's function counts by its code, and data not by its name."""

    def by_content(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: by_content(each) for name, each in value.items() if name != "data"}
        if isinstance(value, list | tuple):
            return list(map(by_content, value))
        if value in settings.functions_of(stage):
            return [functions.name_of(value), *(hashlib.sha256(code).hexdigest() for code in functions.sources(value))]
        return value

    searches = stage in ("grpo", EVALUATION)
    is_random = stage != EVALUATION or not settings.search.plain or settings.search.temperature > 0
    is_random |= settings.evaluation.votes > 1
    groups = [stage, "dtype", "limits", *["search", "judge"] * searches, *["seed"] * is_random]
    essence = claim.essence(settings) | {"search": settings.search.essence}
    return {group: by_content(essence[group]) for group in groups}


def _alone(stage: str, settings: RunSettings, model: str) -> RunSettings:
    """The settings of a run that has this stage and no other."""
    others: dict[str, Any] = {
        name: dataclasses.replace(getattr(RunSettings(), name), steps=0) for name in files.MODELS if name != stage
    }
    if stage != EVALUATION:
        others[EVALUATION] = EvaluationSettings()
    if stage in ("pretrain", EVALUATION):
        others["validation"] = ValidationSettings()
    if stage == "cold_start":  # Its key has no search, so its validation must not hang on a user's code.
        built_in = tuple(name for name in settings.search.validators if not functions.is_reference(name))
        others["search"] = dataclasses.replace(settings.search, validators=built_in)
    return dataclasses.replace(settings, model=model, **others)
