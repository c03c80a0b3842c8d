"""Which runs a config makes, and which jobs they share. Nothing is trained."""

import dataclasses
import json
import shutil

import pytest
from var_jax.experiments.config_flag import resolve

from tests.helpers import finish, launch, noise
from tests.runs import VOWELS, settings_of
from var_jax import functions
from var_jax.data.prompts import Ruler
from var_jax.data.readers.source import ReadSettings
from var_jax.errors import UserError
from var_jax.qwen.policy import Limits
from var_jax.storage import Path
from var_jax.workflows.prepare import prepare
from var_jax.workflows.settings import RunSettings, read_settings
from var_jax.workflows.sweep.jobs import Planner
from var_jax.workflows.sweep.runs import picked, runs_of

SEM, GEO = {"grpo.rewards.sem": 0}, {"grpo.rewards.geo": 0}
PLAIN, NO_TRACE = {"cold_start.steps": 0, "search.plain": True}, SEM | GEO | {"search.validators": ("coherence",)}
SWITCHES = {
    "1": PLAIN | {"grpo.steps": 0},
    "2": {"grpo.steps": 0, "search.backtrack": False},
    "3": {},
    "4": NO_TRACE,
    "5": GEO | {"search.validators": ("semantic", "coherence")},
    "6": SEM | {"search.validators": ("geometric", "coherence")},
    "7": {"search.backtrack": False},
    "8": PLAIN | NO_TRACE | {"search.text_only": True},
}


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {name: leaf for key, value in tree.items() for name, leaf in flat(value, f"{prefix}{key}.").items()}


def swept(settings=None, **sweep):
    return runs_of(read_settings(settings or RunSettings(), {"sweep": sweep}))


@pytest.mark.parametrize("config", ["table3", "table3_scenes", "table3_scenes_gpu"])
def test_each_row_differs_from_row_3_in_just_its_own_switches(config):
    settings = resolve(config, ["--config.grpo.clip=0.3"])
    runs = {run.name: flat(dataclasses.asdict(run.evaluated_under)) for run in runs_of(settings)}
    assert list(runs) == [f"{row}-seed{seed}" for row in SWITCHES for seed in range(3)]
    for row, switches in SWITCHES.items():
        own, full = runs[f"{row}-seed1"], runs["3-seed1"]
        assert {key: own[key] for key in own if own[key] != full[key]} == switches
        assert (own["seed"], own["grpo.clip"]) == (1, 0.3)


def test_variants_grids_and_seeds_multiply_in_the_order_given():
    wide = {"grid": [("evaluation.search.max_children", [4, 2])]}
    runs = swept(variants={"z": {}, "a": wide}, grid=[("grpo.kl_weight", [0, 0.5])], seeds=[7, 1])
    assert len(runs) == 12 and [run.name for run in runs[3:5]] == [
        "z+grpo.kl_weight=0.5-seed1",
        "a+max_children=4+grpo.kl_weight=0-seed7",
    ]
    assert (runs[4].settings.search.max_children, runs[4].evaluated_under.search.max_children) == (3, 4)
    assert [run.name for run in runs_of(resolve("credit_scenes", []))[:6:3]] == ["shared-seed0", "no_gain-seed0"]
    assert picked(runs, ["a"]) == runs[4:] and picked(runs, ["z+grpo.kl_weight=0"]) == runs[:2]
    with pytest.raises(UserError, match="no row 'b'; the rows are z, "):
        picked(runs, ["b"])


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"grid": [("grpo.kl_wieght", [0])]}, "did you mean 'kl_weight'"),
        ({"grid": [("grpo.group_size", [4, 1])]}, "row grpo.group_size=1: .* at least 2"),
        ({"grid": [("grpo.clip", 0.1)]}, "a list of values"),
        ({"grid": [("grpo.clip", [0.1, 0.1])]}, "two rows are called"),
        ({"grid": [("seed", [0, 1])]}, "seeds go in sweep.seeds"),
        ({"grid": [("grpo.clip", [1])], "variants": {"a": {"changes": [("grpo.clip", 2)]}}}, "set twice"),
        ({"grid": [(f"grpo.{key}", list(range(100))) for key in ("clip", "kl_weight", "steps")]}, "limit is 10,000"),
        ({"variants": {"../up": {}}}, "a name is letters"),
        ({"variants": {"a": {"changes": [("search.validators-", ["semantik"])]}}}, "has no 'semantik'"),
        ({"seeds": [1, 1]}, "repeated"),
        ({"reference": "3"}, "no row '3'"),
    ],
)
def test_a_mistake_is_named_before_any_work(sweep, message):
    with pytest.raises(UserError, match=message):
        swept(**sweep)


def test_a_dry_run_lists_one_run_a_line_and_needs_no_data():
    flags = ["--config=table3", "--dry_run", "--rows=3,5", "--grid=grpo.train_vision=false", "--grid=grpo.clip=.1, 1"]
    lines = finish(launch("sweep", *flags))[0].splitlines()
    assert len(lines) == 12 and lines[-1].startswith("5+grpo.train_vision=False+grpo.clip=1.0-seed2  without geo")


def folders(changes):
    functions._run.cache_clear()
    return [job.folder for job in Planner(Path("/nowhere")).jobs(*runs_of(settings_of(changes)))]


def shared(changes, others):
    theirs = folders(others)
    return [ours.parent.name for ours in folders(changes) if ours in theirs]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"mesh.fsdp": 2, "search.rows": 4, "grpo.row_tokens": 256, "checkpoints.every_steps": 9}, 3),
        ({"evaluation.planted": 2}, 2),
        ({"grpo.rewards.geo": 2}, 1),
        ({"search.max_children": 2}, 1),
        ({"cold_start.wrong_branch_rate": 1}, 0),
        ({"seed": 1}, 0),
        ({"limits.max_pixels": 50_000}, 0),
    ],
)
def test_a_setting_reruns_its_stage_and_those_after_it(changes, change, kept):
    assert shared(changes, changes | change) == ["cold_start", "grpo", "evaluation"][:kept]


def test_data_and_functions_count_by_their_content(changes, tmp_path):
    original = changes["model"].parent
    copy = shutil.copytree(original, tmp_path / "copy")
    moved = json.loads(json.dumps(changes, default=str).replace(str(original), str(copy)))
    moved = {key: tuple(value) if isinstance(value, list) else value for key, value in moved.items()}
    assert folders(moved) == folders(changes)

    def reruns(edit):
        before = folders(moved)
        edit()
        return [folder.parent.name for folder in folders(moved) if folder not in before]

    (copy / "sweep_helper.py").write_text("SCALE = 1\n")
    assert reruns(lambda: (copy / "reward.py").write_text(f"import sweep_helper\n{VOWELS}")) == ["grpo", "evaluation"]
    assert reruns(lambda: (copy / "sweep_helper.py").write_text("SCALE = 2\n")) == ["grpo", "evaluation"]
    assert reruns(lambda: noise(56, 56, 99).save(copy / "test0.jpg")) == ["evaluation"]
    assert reruns(lambda: noise(56, 56, 99).save(copy / "train0.jpg")) == ["cold_start", "grpo", "evaluation"]


def test_slices_of_one_data_set_are_told_apart(changes, tmp_path):
    prepare(ReadSettings(source=str(changes["grpo.data"])), tmp_path / "data", Ruler(Limits()))
    first, last = (changes | {"grpo.data": f"{tmp_path}/data:train{part}"} for part in ("[:2]", "[3:]"))
    assert shared(first, last) == ["cold_start"]


def test_a_job_whose_reward_was_edited_while_it_waited_stores_nothing(changes, tmp_path):
    (tmp_path / "mine.py").write_text(VOWELS)
    own = {"cold_start.steps": 0, "grpo.reward_functions": (f"{tmp_path}/mine.py:vowels",)}
    job, _ = Planner(Path(tmp_path)).jobs(*runs_of(settings_of(changes | own)))
    (tmp_path / "mine.py").write_text(VOWELS.replace("100", "10"))
    with pytest.raises(UserError, match="changed since the sweep began"):
        job.perform()
    assert not job.folder.exists()


def test_a_release_finds_the_stages_that_the_last_one_stored(tmp_path, monkeypatch):
    """If this fails for a new setting, leave it out of the key while it is at its default."""
    monkeypatch.setattr("var_jax.data.scenes.builder.SPLITS", {"train": 3, "test": 3})
    changes = {"model": "scenes", "pretrain.steps": 1, "evaluation.data": "scenes/easy:test"}
    settings = settings_of(changes | {"cold_start.data": "scenes/easy:train", "grpo.data": "scenes/easy:train"})
    assert [job.folder.name for job in Planner(Path(tmp_path)).jobs(*runs_of(settings))] == [
        "454fa37ff86d61ff",
        "b39588df0ba712bc",
        "3d4b6e2f20a869ec",
        "bc84a8c1d589b979",
    ]
