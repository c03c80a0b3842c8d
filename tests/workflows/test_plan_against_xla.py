"""`plan` against XLA's own account of the update, compiled for H100s. It needs `jax[cuda13]`, but no GPU."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from var_jax.experiments.config_flag import resolve

from tests.helpers import overrides, tagged_policy
from tests.programs import update_programs
from var_jax.kernels import cudnn
from var_jax.qwen.model import in_tower
from var_jax.workflows.plan import architecture, plan

pytest.importorskip("jax_cuda13_plugin", reason="needs jax[cuda13]")

H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 22 }  runtime_version { major: 13 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  shared_memory_per_core: 233472  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
CASES = {
    "var_7b": {},
    "var_7b_lora": {},
    "var_3b": {},
    "var_7b with a tensor axis": {"mesh.fsdp": 4, "mesh.tensor": 2},
    "var_7b_lora with a trained tower": {"grpo.train_vision": True, "grpo.remat": True},
    "var_7b_lora keeping matmuls": {"grpo.remat": True, "grpo.remat_keeps": "matmuls"},
    "var_7b_lora with long rows": {"grpo.remat": True, "grpo.row_tokens": 34_816, "grpo.group_size": 16}
    | {"search.max_tokens": 2048},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_updates_memory_is_within_15_percent(case, monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as fused

    monkeypatch.setattr(cudnn, "supports", lambda _: True)
    monkeypatch.setattr(fused, "check_cudnn_version", lambda: 92200)
    monkeypatch.setattr(fused, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(fused, "is_cuda_compute_capability_equal", lambda capability: capability == "9.0")
    tagged_policy()
    settings = resolve(case.split()[0], overrides(CASES[case]))
    planned = plan(settings, "h100")
    shape, stage = dataclasses.astuple(planned.setting.mesh), planned.memory["grpo"]
    cards = topologies.get_topology_desc("", "cuda", target_config=H100, topology=f"1x1x{math.prod(shape)}").devices
    mesh = jax.sharding.Mesh(np.reshape(cards, shape), ("data", "fsdp", "tensor"))

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        reply = settings.search.max_tokens if "long" in case else 384
        accumulate, arguments = update_programs(architecture(settings), mesh, settings.grpo, reply)["accumulate"]
        untuned = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}  # Tuning would need a GPU.
        sizes = accumulate.lower(*arguments).compile(untuned).memory_analysis()
    state = stage.held["master weights"] + stage.held["optimiser state"]
    if not settings.grpo.train_vision:  # Then the tower is held, but is no argument.
        state += sum(
            2 * math.prod(x.sharding.shard_shape(x.shape)) for n, x in arguments[2].frozen.items() if in_tower(n)
        )
    compiled = state + sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    expected = sum(stage.held.values()) + sum(stage.phases["update"].values())
    print(f"{case}: planned {expected / 1e9:.1f} GB, compiled {compiled / 1e9:.1f} GB")
    assert expected == pytest.approx(compiled, rel=0.15)
