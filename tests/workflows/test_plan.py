import pytest
from var_jax.experiments.config_flag import resolve

from tests.helpers import finish, launch
from var_jax.errors import UserError
from var_jax.workflows.plan import plan

DECODER_7B, DECODER_3B = 7_615_616_512, 3_085_938_688


@pytest.mark.parametrize(
    ("config", "device"),
    [("var_7b", "a100-80"), ("var_7b_lora", "A100-80"), ("var_3b", "h100"), ("var_7b_tpu", "tpu-v6e")],
)
def test_each_recipe_fits_the_hardware_that_it_names(config, device):
    assert plan(resolve(config, []), device).fits


def test_the_exact_parts_by_hand():
    full = plan(resolve("var_3b", []), "h100").memory["grpo"]
    assert [full.held[part] for part in ("master weights", "KL reference")] == [4 * DECODER_3B, 2 * DECODER_3B]
    assert full.held["optimiser state"] == pytest.approx(8 * DECODER_3B)
    assert full.phases["rollouts"]["key-value cache"] == (64 * 1536 + 128 * 1024) * 36 * 2 * 2 * 128 * 2

    adapters = 28 * 64 * (2 * 2 * 3584 + 2 * (3584 + 512) + 3 * (3584 + 18944)) + 2 * 12 * 3584
    adapted = plan(resolve("var_7b_lora", []), "h100").memory["grpo"]
    assert adapted.held["KL reference"] == adapted.phases["rollouts"]["decoding weights"] == 2 * adapters

    spread = plan(resolve("base", []), "h100", devices=16).memory["grpo"]
    assert spread.held["master weights"] == pytest.approx(4 * DECODER_7B / 16, rel=1e-3)
    assert spread.phases["rollouts"]["decoding weights"] == 2 * 8_292_166_656


@pytest.mark.parametrize(("config", "device"), [("base", "h100"), ("var_7b_lora", "32GB"), ("var_7b", "a100-40")])
def test_every_remedy_fits_when_it_is_typed(config, device):
    found = plan(resolve(config, []), device)
    assert not found.fits and found.remedies
    for flags, peak in found.remedies.items():
        again = plan(resolve(config, flags.split()), device)
        assert again.fits and again.peak == peak


def test_an_unknown_device_is_named():
    with pytest.raises(UserError, match="a100-80"):
        plan(resolve("base", []), "abacus")


def test_the_command_needs_no_device_and_its_status_says_whether_it_fits():
    printed, _ = finish(launch("plan", "--config=base", env={"JAX_PLATFORMS": "none", "HF_HUB_OFFLINE": "1"}), 1)
    assert "optimiser state" in printed and "does not fit" in printed and "--config.grpo.lora.rank=64" in printed
