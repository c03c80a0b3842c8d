"""What `plan`, `train --check`, `export` and `prepare` print."""

import dataclasses
import math
from collections.abc import Mapping

from var_jax.reporting.data_summary import describe
from var_jax.reporting.terminal import table
from var_jax.storage import Path
from var_jax.workflows.check import Trial
from var_jax.workflows.export import Export
from var_jax.workflows.plan import Plan
from var_jax.workflows.prepared import SHEET, Summary


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def of_plan(plan: Plan) -> str:
    on, cells = plan.setting, []
    for name, stage in plan.memory.items():
        cells.append([name, "peak", f"{_gb(stage.peak):>9}"])
        for phase, parts in {"throughout": stage.held, **stage.phases}.items():
            cells += [[f"  {phase}", part, f"{_gb(size):>9}"] for part, size in parts.items() if size]
    mesh = ", ".join(f"{axis} {size}" for axis, size in vars(on.mesh).items())
    devices = math.prod(dataclasses.astuple(on.mesh))
    verdict = "It fits" if plan.fits else "It does not fit"
    lines = [
        f"Memory on each of {devices} x {plan.device} ({mesh}), for prompts of {on.prompt_tokens} tokens\n",
        table(cells),
        f"\nCheckpoints and models take up to {_gb(plan.disk)} of disk.",
        f"{verdict}: the peak is {_gb(plan.peak)}, of {_gb(plan.room)} that a run can use.",
    ]
    if not plan.fits:
        lines.append("Any one of these would:" if plan.remedies else "Choose a larger device or a smaller model.")
    return "\n".join([*lines, *(f"  {_gb(peak)} with {flags}" for flags, peak in plan.remedies.items())])


def of_check(trials: Mapping[str, Trial]) -> str:
    cells = [["stage", "steps", "compilation", "a step", "projected", "peak so far"]]
    for name, trial in trials.items():
        times = [f"{trial.compile_seconds:.0f} s", f"{trial.step_seconds:.2f} s", f"{trial.hours:.2f} h"]
        cells.append([name, str(trial.steps), *times, _gb(trial.peak_bytes) if trial.peak_bytes else "-"])
    hours = sum(trial.hours for trial in trials.values())
    return (
        f"{table(cells)}\n\nAll checks passed. Training would take about {hours:.2f} hours, without saves and "
        "evaluation.\nGRPO's time follows the length of replies, which the cold start will change."
    )


def of_export(export: Export) -> str:
    lines = [f"Exported in {export.dtype}."]
    for dtype, error in export.rounding.items():
        lora = "" if error.of_adapters is None else f", and {error.of_adapters:.1%} of what LoRA changed"
        lines.append(f"Rounding error in {dtype}: {error.of_weights:.2%} of the weights{lora}.")
    if export.backtrack is not None:
        lines.append(
            "Other decoders have no search, and must not write <backtrack>. transformers will not; "
            f"give vLLM logit_bias={{{export.backtrack}: -100}}."
        )
    return "\n".join(lines)


def of_data_set(folder: Path, summary: Summary | None, note: str = "") -> str:
    if summary is None:
        return f"{folder.name} is left out. {note}".strip()
    sheet = f"\n  Look at {folder / SHEET}: the boxes must sit on their things." * (folder / SHEET).exists()
    return f"{folder}{f' ({note})' * bool(note)}\n{describe(summary)}{sheet * bool(summary['counts']['boxes'])}"
