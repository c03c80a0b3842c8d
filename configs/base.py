"""Every setting at its default: the paper's recipe on Qwen2.5-VL-7B-Instruct, for records of your own.

    var-jax train --config=base --workdir=runs/7b --config.cold_start.data=traces.jsonl \\
        --config.grpo.data=train.jsonl --config.evaluation.data=test.jsonl

Hardware: 8 GPUs of 80 GB. Expected result: unknown; it has not been run on Qwen's weights.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from var_jax import functions
from var_jax.data.splitting import BY_IMAGE
from var_jax.workflows.evaluation.settings import ModelSettings
from var_jax.workflows.recipe.settings import SourceSettings
from var_jax.workflows.settings import RunSettings, read_settings
from var_jax.workflows.sweep.settings import Variant


def get_config() -> ConfigDict:
    """Locked, so that a misspelt key is an error."""
    return ConfigDict(dataclasses.asdict(RunSettings())).lock()


def add_reward(config: ConfigDict, function: str, weight: float = 1.0) -> None:
    """Adds `FILE.py:NAME` to GRPO's rewards. Its weight is then `config.grpo.rewards.NAME`, and can be overridden."""
    config.grpo.reward_functions += (function,)
    with config.grpo.rewards.unlocked():
        config.grpo.rewards[functions.name_of(function)] = float(weight)


def add_source(config: ConfigDict, name: str, **settings: Any) -> None:
    """Adds a source to the data recipe. Its settings are then `config.recipe.sources.NAME`, and can be overridden."""
    with config.recipe.sources.unlocked():
        config.recipe.sources[name] = dataclasses.asdict(read_settings(SourceSettings(), settings, f"source {name}"))


def train_on_recipe(config: ConfigDict) -> None:
    """Points the stages at what `prepare` makes of the recipe. They follow a change of `config.recipe.folder`."""
    folder = config.recipe.get_ref("folder")
    config.cold_start.data, config.grpo.data = folder + "/cold_start", folder + "/rl"
    if config.recipe.validation or config.recipe.split_by != BY_IMAGE:
        config.validation.data = folder + "/rl:validation"


def add_baseline(config: ConfigDict, name: str, **settings: Any) -> None:
    """Adds a row to the evaluation: a `model` that runs here, or one that is served at `url`."""
    with config.evaluation.baselines.unlocked():
        config.evaluation.baselines[name] = dataclasses.asdict(read_settings(ModelSettings(), settings, name))


def add_variant(
    config: ConfigDict,
    name: str,
    changes: Mapping[str, Any],
    title: str = "",
    grid: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """Adds a row to the sweep or, with a `grid` of its own, a row for each point. Keys are dotted names of settings."""
    variant = Variant(title, tuple(changes.items()), tuple((grid or {}).items()), len(config.sweep.variants))
    with config.sweep.variants.unlocked():
        config.sweep.variants[name] = dataclasses.asdict(variant)


def add_grid(config: ConfigDict, key: str, values: Sequence[Any]) -> None:
    """Runs every variant of the sweep with each of these values of a setting."""
    config.sweep.grid += ((key, values),)
