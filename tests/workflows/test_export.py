"""A scenes model that has learnt the format, under transformers' own `generate`."""

import pytest

import var_jax
from tests.helpers import finish, launch, overrides
from var_jax.data.scenes.suites import scene_record


@pytest.mark.slow
def test_the_exported_scenes_model_writes_well_formed_replies_and_never_backtracks(torch_reference, tmp_path):
    changes = {"pretrain.steps": 150, "cold_start.steps": 200, "grpo.steps": 0, "evaluation.data": ""}
    changes["cold_start.wrong_branch_rate"] = 0.5
    finish(launch("train", "--config=scenes", *overrides(changes), f"--workdir={tmp_path / 'run'}"))
    printed, _ = finish(launch("export", f"--model={tmp_path / 'run'}", f"--out={tmp_path / 'out'}"))
    assert "Exported in float32" in printed and "logit_bias" in printed

    model, _ = torch_reference.load(tmp_path / "out")
    queries = [scene_record("easy", "test", index).query for index in range(30)]

    def replies():
        return [torch_reference.generate(model, tmp_path / "out", query.question, query.images) for query in queries]

    assert all(map(var_jax.rewards.well_formed, replies()))
    # A head that would much rather backtrack than write a node still does not.
    added = var_jax.load(tmp_path / "out").policy.tokenizer.added
    model.lm_head.weight.data[added["<backtrack>"]] = 2 * model.lm_head.weight.data[added["<node>"]]
    assert not any("<backtrack>" in reply for reply in replies())
    model.generation_config.suppress_tokens = None
    assert any("<backtrack>" in reply for reply in replies())
