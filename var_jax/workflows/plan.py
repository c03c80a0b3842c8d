"""`plan`: whether a config fits a device, with no device and no weights, and what to change if it does not."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from var_jax import runtime, storage
from var_jax.data.scenes import model as scenes_model
from var_jax.errors import UserError, require
from var_jax.qwen import checkpoint
from var_jax.qwen.config import PRESETS, QwenConfig
from var_jax.qwen.policy import compute_dtype
from var_jax.workflows import footprint, models
from var_jax.workflows.settings import SCENES, RunSettings, read_settings

USABLE = runtime.GPU_SHARE  # A TPU's runtime keeps back about as much.
MAX_DEVICES = 4096


class Device(NamedTuple):
    gib: float
    per_host: int


DEVICES = {
    "a100-40": Device(40, 8),
    "a100-80": Device(79.2, 8),
    "h100": Device(79.2, 8),
    "h200": Device(139.8, 8),
    "l40s": Device(44.4, 8),
    "tpu-v4": Device(32, 4),
    "tpu-v5e": Device(16, 4),
    "tpu-v5p": Device(95, 4),
    "tpu-v6e": Device(32, 4),
}


class Plan(NamedTuple):
    device: str
    room: int  # Bytes on one device.
    setting: footprint.Setting
    memory: dict[str, footprint.Memory]
    disk: int
    remedies: dict[str, int]  # If it does not fit: flags to try, each set with the peak that it gives.

    @property
    def peak(self) -> int:
        return max(stage.peak for stage in self.memory.values())

    @property
    def fits(self) -> bool:
        return self.peak <= self.room


def architecture(settings: RunSettings) -> QwenConfig:
    """Qwen's own sizes need no download."""
    if (model := settings.model) == SCENES:
        return scenes_model.SIZES[settings.pretrain.size]
    size = re.fullmatch(r"qwen/qwen2\.5-vl-(\d+b)-instruct", model.lower())
    if size and size[1] in PRESETS and not storage.absolute(model).exists():
        return PRESETS[size[1]]
    return checkpoint.read_config(models.locate(model, weights=False).folder)[0]


def _device(name: str) -> Device:
    try:
        device = DEVICES.get(name.lower()) or Device(float(name.lower().removesuffix("gb")), 8)
    except ValueError:
        raise UserError(f"--device is one of {', '.join(DEVICES)}, or a device's memory in GB; not '{name}'") from None
    require(0 < device.gib < math.inf, f"--device={name} is no amount of memory")
    return device


def plan(settings: RunSettings, device: str, devices: int | None = None, prompt_tokens: int | None = None) -> Plan:
    """`devices` fills a mesh axis that is -1."""
    config, (gib, per_host) = architecture(settings), _device(device)
    devices = devices or math.prod(abs(size) for size in dataclasses.astuple(settings.mesh))
    require(0 < devices <= MAX_DEVICES, f"--devices must be from 1 to {MAX_DEVICES}")
    require(prompt_tokens is None or prompt_tokens > 0, "--prompt_tokens must be positive")
    itemsize = compute_dtype("bfloat16" if settings.dtype == "auto" else settings.dtype).itemsize

    def under(settings: RunSettings, devices: int) -> Plan:
        mesh = settings.mesh.on(devices)
        hosts = math.ceil(math.prod(dataclasses.astuple(mesh)) / per_host)
        tokens = prompt_tokens or footprint.usual_prompt_tokens(settings, config)
        setting = footprint.Setting(mesh, hosts, itemsize, tokens)
        disk = footprint.disk_peak(footprint.disk(settings, config).values())
        return Plan(device, int(gib * 2**30 * USABLE), setting, footprint.memory(settings, config, setting), disk, {})

    def peak_with(changes: dict[str, Any]) -> int:
        changed = settings
        for key, value in changes.items():
            for name in reversed(key.split(".")):
                value = {name: value}
            changed = read_settings(changed, value)
        return under(changed, MAX_DEVICES if "mesh.fsdp" in changes else devices).peak

    found = under(settings, devices)
    if found.fits:
        return found
    remedies = {}
    for candidates in _remedies(settings, found.setting):
        # The mildest of each kind that is enough.
        if enough := next((changes for changes in candidates if peak_with(changes) <= found.room), None):
            remedies[" ".join(f"--config.{key}={value}" for key, value in enough.items())] = peak_with(enough)
    return found._replace(remedies=remedies)


def _remedies(settings: RunSettings, on: footprint.Setting) -> Iterator[list[dict[str, Any]]]:
    """Kinds of change, those that leave the result as it is first. Each kind's candidates grow more drastic."""
    stages = {name: stage for name, stage in settings.stages.items() if name != "pretrain"}

    def in_stages(key: str, value: Any) -> dict[str, Any]:
        return {f"{name}.{key}": value for name in stages}

    leaner: dict[str, Any] = {}
    for name, stage in stages.items():
        least = {"remat": True, "remat_keeps": "nothing", "rows_per_device": 1}
        leaner |= {f"{name}.{key}": value for key, value in least.items() if getattr(stage, key) != value}
    fewer_rows = [{"search.rows": rows} for halvings in range(1, 8) if (rows := settings.search.rows >> halvings)]
    shorter = {f"{name}.row_tokens": stage.row_tokens // 2 for name, stage in stages.items() if stage.row_tokens > 1}
    lean = [{}, leaner, *fewer_rows, *(leaner | rows for rows in fewer_rows), leaner | shorter]
    lean += [leaner | shorter | rows for rows in fewer_rows]
    yield lean

    wider = [{"mesh.fsdp": on.mesh.fsdp << doublings, "mesh.data": on.mesh.data} for doublings in range(1, 5)]
    tensors = [{"mesh.tensor": tensor} for tensor in sorted({on.mesh.tensor, 2, 4}) if tensor >= on.mesh.tensor]
    yield [mesh | tensor for tensor in tensors for mesh in wider if mesh["mesh.fsdp"] * on.mesh.data * 4 <= MAX_DEVICES]
    if "grpo" in stages and settings.grpo.kl_weight:
        yield [{"grpo.kl_weight": 0.0}]
    if not any(stage.lora.rank for stage in stages.values()):
        yield [in_stages("lora.rank", 64) | changes for changes in lean]
