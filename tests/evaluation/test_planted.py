import collections
import dataclasses
import random

import pytest
from var_jax.experiments.config_flag import resolve

import var_jax
from tests.helpers import fresh_logits, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.scenes.suites import scene_record
from var_jax.data.scenes.world import COLOURS, SHAPES
from var_jax.evaluation.planted import Trial, backtrack_rates, trials
from var_jax.qwen.model import HEAD
from var_jax.sharding import MeshShape, make_mesh
from var_jax.training.cold_start import tokens_of
from var_jax.trajectory.kinds import Kind
from var_jax.trajectory.reply import Role
from var_jax.workflows.train import train


def scenes(count):
    return [scene_record("easy", "test", index) for index in range(count)]


def torn(policy):
    """Its likeliest token is `<backtrack>` or `<node>`, by the sign of one feature."""
    back, node = (policy.tokenizer.ids[kind] for kind in (Kind.BACKTRACK, Kind.NODE))
    head = (policy.weights[HEAD] * 0).at[back, 5].set(1).at[node, 5].set(-1)
    return dataclasses.replace(policy, weights=policy.weights | {HEAD: head})


def test_the_rates_on_a_mesh_are_those_of_one_pass_for_each_path():
    policy, expected = torn(tagged_policy()), collections.defaultdict(list)
    planted = list(trials(scenes(9), 7, Processor.of(policy), seed=0))
    for prompt, paths in planted:
        for kind, path in paths:
            tokens = [token for vertex in path for token in tokens_of(vertex, prompt.frames, policy.tokenizer)]
            choice = fresh_logits(policy, prompt.spans, tokens)[-1].argmax()
            expected[kind].append(choice == policy.tokenizer.ids[Kind.BACKTRACK])
    rates = backtrack_rates(torn(tagged_policy(make_mesh(MeshShape(fsdp=2, tensor=2)))), planted)
    assert 0 < rates["right_step"]["rate"] < 1 and set(rates) == {"right_step", "wrong_step", "moved_box"}
    assert {kind: (each["cases"], each["rate"]) for kind, each in rates.items()} == {
        kind: (len(each), sum(each) / len(each)) for kind, each in expected.items()
    }


@pytest.mark.long
def test_wrong_branches_teach_the_policy_when_to_backtrack(tmp_path):
    rates = train(resolve("scenes_backtracks", ["--config.mesh.fsdp=1"]), tmp_path)["cold_start"]["planted"]
    assert min(rates["wrong_step"]["rate"], rates["moved_box"]["rate"]) >= 0.8 and rates["right_step"]["rate"] <= 0.1

    # Harder than a borrowed step, and not how training corrupts: another colour for a colour, or shape for a shape.
    def swapped(node):
        word = node.content.removeprefix("it=")
        others = [other for other in (SHAPES if word in SHAPES else COLOURS) if other != word]
        return dataclasses.replace(node, evidence=(f" it={rng.choice(others)}",))

    rng, policy = random.Random(0), var_jax.load(tmp_path, mesh=MeshShape(fsdp=1)).policy
    harder = [
        Trial(
            prompt,
            [
                ("swapped", [*path[:-1], swapped(path[-1])])
                for kind, path in paths
                if kind == "right_step" and path[-1].role == Role.NODE
            ],
        )
        for prompt, paths in trials(scenes(600), 600, Processor.of(policy), seed=0)
    ]
    print(rate := backtrack_rates(policy, harder)["swapped"])
    assert rate["rate"] > 5 * max(rates["right_step"]["rate"], 0.02)
