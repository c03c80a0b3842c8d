"""Runs a config's variants, grids and seeds, then writes their table. Run it again to resume.

var-jax sweep --config=table3_scenes --workdir=runs/table3 --parallel=2
var-jax sweep --config=scenes --workdir=runs/geo --grid=grpo.rewards.geo=0,1,2 --config.sweep.seeds=0,1
"""

import functools
import re
import sys
from collections.abc import Mapping
from typing import Any

import jax
from absl import flags
from var_jax.experiments import cli, config_flag, hosts_flags

from var_jax import hosts
from var_jax.errors import require
from var_jax.reporting import sweep_tables, terminal
from var_jax.workflows.settings import RunSettings, read_settings
from var_jax.workflows.sweep.run import sweep
from var_jax.workflows.sweep.runs import AT_EVALUATION, picked, runs_of

CONFIG = flags.DEFINE_string("config", None, config_flag.HELP, required=True)
WORKDIR = flags.DEFINE_string("workdir", "", "Where the stages, runs and tables go: a folder, or gs://.")
ROWS = flags.DEFINE_list("rows", [], "Only these rows or variants, such as 3,5.")
GRID = flags.DEFINE_multi_string("grid", [], "One more axis of the grid, such as grpo.kl_weight=0,0.01.")
DRY_RUN = flags.DEFINE_bool("dry_run", False, "List the runs, one a line, and do nothing.")
PARALLEL = flags.DEFINE_integer("parallel", 1, "So many jobs at once, each on its share of this host's GPUs and cores.")
SLURM = flags.DEFINE_bool("slurm", False, "Queue the jobs on Slurm, as config.sweep.slurm says, and wait for them.")
flags.adopt_module_key_flags(hosts_flags)


def _axis(text: str, overrides: list[str]) -> tuple[str, list[Any]]:
    """Each value is read as its own `--config.` flag would be."""
    key, _, listed = text.strip().lstrip("-").removeprefix("config.").partition("=")
    values = [value.strip() for value in re.findall(r"\s*\([^()]*\)|[^,]+", listed) if value.strip()]
    require(values, f"write --grid=SETTING=VALUE,VALUE; not '{text}'")
    setting = key.replace(AT_EVALUATION, "search.")

    def part(group: Any, name: str) -> Any:
        return group[name] if isinstance(group, Mapping) else getattr(group, name)

    read = (config_flag.resolve(CONFIG.value, [*overrides, f"--config.{setting}={value}"]) for value in values)
    return key, [functools.reduce(part, setting.split("."), settings) for settings in read]


def _list(settings: RunSettings) -> None:
    lines = []
    for run in picked(runs_of(settings), ROWS.value):
        changes = " ".join(f"{key}={value}" for key, value in run.row.changes.items())
        lines.append(list(map(terminal.printable, [run.name, run.row.title, changes])))
    print(terminal.table(lines))


def main(overrides: list[str]) -> None:
    settings = config_flag.resolve(CONFIG.value, overrides)
    grid = (*settings.sweep.grid, *(_axis(text, overrides) for text in GRID.value))
    settings = read_settings(settings, {"sweep": {"grid": grid}})
    if DRY_RUN.value:
        return _list(settings)
    require(WORKDIR.value, "give --workdir, or --dry_run")
    if SLURM.value or PARALLEL.value > 1:
        require(
            not hosts_flags.COORDINATOR.value, "on several hosts a sweep runs in place, with no --parallel or --slurm"
        )
        jax.config.update("jax_platforms", "cpu")  # The jobs need the GPUs.
    with hosts_flags.joined():
        results = sweep(settings, WORKDIR.value, ROWS.value, parallel=PARALLEL.value, slurm=SLURM.value)
    if hosts.is_first() and results["rows"]:
        print(terminal.sectioned(sweep_tables.table_of(results, settings.evaluation.table)))
    if failed := [terminal.printable(f"error: {run}: {cause}") for run, cause in results["failed"].items()]:
        sys.exit("\n".join([*failed, "Once that is mended, the same command does what is left."]))


if __name__ == "__main__":
    cli.run(main)
