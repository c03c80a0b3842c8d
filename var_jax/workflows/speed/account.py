"""What `speed` prints."""

from collections.abc import Mapping
from typing import Any

from var_jax.reporting.terminal import table

# The figures that are not phases, each as it is written.
_NOTES = {
    "start_to_first_s": "{:.1f} s from launch to the end of the first, weights aside",
    "decode_ms": "{:.2f} ms a decoding step",
    "decode_floor_ms": "{:.2f} ms is its floor",
    "reply_tokens": "{:.0f} tokens a reply",
    "useful_rows": "{:.1%} of rows at work while prompts wait",
    "padding": "{:.1%} of rows' tokens are padding",
    "repeated_prompts": "{:.1%} of the others repeat a prompt",
    "logprob_gap": "{:.1e} between the sampler's and the trainer's log-probs",
    "host_s": "{:.3f} s in which the device waits for the host",
    "records_per_s": "{:.0f} records a second",
    "route": "attention's route is {}",
    "failed": "failed: {}",
    "out_of_time": "out of time; raise --minutes",
}


def _beside_its_floor(name: str, figures: Mapping[str, Any]) -> list[str]:
    seconds, floor = figures["seconds"], figures.get("floor_s")
    return [name, f"{seconds:8.3f} s", *([f"{floor:8.3f} s", f"{seconds / floor:6.2f}"] if floor else ["", ""])]


def of_workload(name: str, figures: Mapping[str, Any]) -> str:
    cells = []
    if "phases" in figures:
        phases = [_beside_its_floor(*each) for each in figures["phases"].items() if each[1]["seconds"] >= 5e-4]
        cells = [["phase", "      time", "     floor", " ratio"], *phases, _beside_its_floor("all", figures)]
    elif "errors" in figures:
        cells = [["route", "relative error"], *([route, f"{error:.1e}"] for route, error in figures["errors"].items())]
    elif "groups" in figures:
        groups = figures["groups"]
        cells = [list(groups[0]), *([f"{value:.4g}" for value in group.values()] for group in groups)]
    lines = table(cells).splitlines()
    lines += [note.format(figures[key]) for key, note in _NOTES.items() if figures.get(key)]
    if peer := figures.get("peer"):
        lines.append(f"{peer['seconds']:.3f} s for {peer['name']}" if "seconds" in peer else of_workload("peer", peer))
    return "\n  ".join([name, *lines])


def of_run(figures: Mapping[str, Any]) -> str:
    hardware = "On {device}; {host}".format(**figures["hardware"])
    return "\n".join([hardware, *(f"{name}: {value:.2f}" for name, value in figures.items() if type(value) is float)])
