"""Table 3: the paper's data recipe (section 3.2), and its eight rows on that data. `train` makes row 3's model.

    JUDGE="--config.judge.url=http://localhost:8000/v1 --config.judge.model=Qwen/Qwen2.5-72B-Instruct"
    var-jax prepare --config=table3 --images=llava_next_raw_format $JUDGE
    var-jax sweep --config=table3 --workdir=runs/table3 $JUDGE

Hardware: 8 A100s of 80 GB, and a judge. Expected result: unknown; it has not been run on Qwen's weights or on VGR.
RSBench is left out unless you give `evaluation.sources.rsbench`.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from var_jax.configs import base, var_7b

from var_jax.reporting.paper import TABLES

# A row that drops a reward drops its validator too.
_NO_SEM = {"grpo.rewards.sem": 0.0, "search.validators-": ("semantic",)}
_NO_GEO = {"grpo.rewards.geo": 0.0, "search.validators-": ("geometric",)}
_NO_TRACE = _NO_SEM | _NO_GEO | {"search.validators-": ("semantic", "geometric")}
_NO_SEARCH = {"search.backtrack": False}
_NO_RL = {"grpo.steps": 0}
_NO_COLD_START = {"cold_start.steps": 0, "search.plain": True}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "1": ("base", _NO_COLD_START | _NO_RL),
    "2": ("cold start", _NO_RL | _NO_SEARCH),
    "3": ("VAR", {}),
    "4": ("without trace", _NO_TRACE),
    "5": ("without geo", _NO_GEO),
    "6": ("without sem", _NO_SEM),
    "7": ("without backtrack", _NO_SEARCH),
    "8": ("text-only RL", _NO_COLD_START | _NO_TRACE | {"search.text_only": True}),
}


def add_rows(config: ConfigDict, common: Mapping[str, Any] | None = None) -> None:
    """Makes any config the row 3 of a Table 3. Every row gets the `common` changes."""
    config.sweep.update(name="table3", seeds=(0, 1, 2), reference="3")
    for number, (title, changes) in ROWS.items():
        base.add_variant(config, number, {**(common or {}), **changes}, title)


def get_config() -> ConfigDict:
    config = var_7b.get_config()
    config.recipe.update(folder="data/table3", rl_records=32_800, validation=0.01)
    config.recipe.cold_start.records = config.cold_start.steps * config.cold_start.batch_size
    base.add_source(
        config,
        "vgr",
        source="hf://datasets/BytedanceDouyinContent/VGR",
        if_no_images="the folder into which you unpacked the llava_next_raw_format archives of the hub's "
        "lmms-lab/LLaVA-NeXT-Data, since VGR comes without images",
        skip_bad=True,  # Models wrote its boxes.
        min_boxes=2,
    )
    base.add_source(
        config,
        "ssui",
        if_no_source="SSUI is not public. If you have data like it, give --config.recipe.sources.ssui.source=FILE "
        "with the columns image, query, reasoning and, if it has one, answer.",
        ground=True,
        cold_start=False,
    )
    base.train_on_recipe(config)
    config.evaluation.table, config.sweep.benchmarks = "table3", TABLES["table3"].benchmarks
    config.sweep.slurm.update(gpus=8, cpus=32, memory_gb=400)
    add_rows(config)
    return config
