"""The 7B's programs under the shipped configs, compiled or lowered with nothing allocated."""

import math
import re

import jax
import pytest
from var_jax.experiments.config_flag import resolve

from tests.helpers import tagged_policy
from tests.programs import decode_program, update_programs
from var_jax.qwen.config import PRESETS
from var_jax.qwen.model import in_tower, shapes
from var_jax.sharding import MeshShape, decoding_mesh, make_mesh
from var_jax.workflows.plan import plan

SEVEN = PRESETS["7b"]


def compiled(mesh, program, arguments):
    with jax.set_mesh(mesh):
        return program.lower(*arguments).compile()


def moved(program, collectives):
    """The number of elements in each array that these collectives give."""
    results = re.findall(rf"= (.*?) (?:{collectives})(?:-start)?\(", program.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(results))
    return [math.prod(map(int, shape.split(","))) for shape in shapes]


@pytest.mark.slow
def test_the_update_compiles_for_8_devices_with_all_its_state_sharded_as_planned():
    settings = resolve("var_7b", [])
    mesh = make_mesh(settings.mesh)
    sizes = {}
    for name, (jitted, arguments) in update_programs(SEVEN, mesh, settings.grpo).items():
        program = compiled(mesh, jitted, arguments)
        sizes[name] = program.memory_analysis()
        results = jax.tree.map(
            lambda x, at: x.update(sharding=at), jax.eval_shape(jitted, *arguments), program.output_shardings
        )
        matrices = [leaf for leaf in jax.tree.leaves((arguments, results)) if leaf.ndim > 1]
        assert len(matrices) > 3 * 7 * 28
        assert all(math.prod(leaf.sharding.shard_shape(leaf.shape)) == leaf.size // 8 for leaf in matrices)

    planned = plan(settings, "a100-80")
    parts = planned.memory["grpo"].held | planned.memory["grpo"].phases["update"]
    read = sum(parts[name] for name in ("gradients", "rounded weights", "frozen weights", "KL reference"))
    tower = sum(2 * math.prod(shape) // 8 for name, shape in shapes(SEVEN).items() if in_tower(name))  # It runs ahead.
    features = 2 * settings.grpo.row_tokens * SEVEN.hidden_size
    assert sizes["accumulate"].argument_size_in_bytes == pytest.approx(read - tower + features, rel=0.01)
    assert sizes["accumulate"].alias_size_in_bytes == parts["gradients"]
    assert sizes["apply"].alias_size_in_bytes == parts["master weights"] + parts["optimiser state"] + 4  # `skipped`
    assert planned.fits and planned.peak < 80e9


@pytest.mark.parametrize("shape", [MeshShape(1, 8, 1), MeshShape(1, 4, 2)], ids=str)
@pytest.mark.slow
def test_the_decode_loop_gathers_no_weights_cache_or_logits(shape):
    mesh = decoding_mesh(make_mesh(shape))
    program = compiled(mesh, *decode_program(SEVEN, mesh, resolve("var_7b", []).search))
    rows = 1024 // mesh.shape["data"]
    assert (
        max(moved(program, "all-gather|all-to-all|collective-permute"), default=0) <= 64 * rows
    )  # The sampler's blocks.
    assert max(moved(program, "all-reduce"), default=0) <= rows * SEVEN.hidden_size


@pytest.mark.slow
def test_that_check_sees_the_gathers_of_weights_laid_out_for_training():
    mesh = make_mesh(MeshShape(1, 8, 1))
    program = compiled(mesh, *decode_program(SEVEN, mesh, resolve("var_7b", []).search))
    assert SEVEN.hidden_size * SEVEN.intermediate_size in moved(program, "all-gather")


@pytest.mark.parametrize("lora", [[], ["--config.grpo.lora.rank=64"]], ids=["full", "lora"])
def test_the_update_and_the_decode_loop_lower_for_a_tpu_with_its_kernels(lora):
    tagged_policy()  # Made on real devices, before there are none.
    settings, chip = resolve("var_7b_tpu", lora), jax.sharding.AbstractDevice("TPU v6 lite", 1, "tpu")

    def kernels(mesh, program, arguments):
        with jax.sharding.use_abstract_mesh(mesh):
            exported = jax.export.export(program, platforms=["tpu"])(*arguments)
        assert exported.nr_devices == mesh.size
        return " ".join(re.findall(r'kernel_name = "(\w+)"', exported.mlir_module()))

    pod, host = (shape.abstract().update(abstract_device=chip) for shape in (settings.mesh, MeshShape(1, 1, 4)))
    training = " ".join(kernels(pod, *program) for program in update_programs(SEVEN, pod, settings.grpo).values())
    assert all(f"splash_mha_{part}" in training for part in ("fwd", "dq", "dkv"))
    adapted = settings.grpo.lora.applied_to(SEVEN, (151_665,))
    assert "_accumulate_block" in kernels(host, *decode_program(adapted, host, settings.search))
