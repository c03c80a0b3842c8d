import contextlib

import jax
import numpy as np

from tests.helpers import tagged_policy
from tests.training.test_trainer import example, trainer_for
from var_jax.sharding import MeshShape, make_mesh
from var_jax.storage import Path
from var_jax.training import loop
from var_jax.training.checkpoints import Checkpoints, CheckpointSettings


def checkpoints_in(folder):
    return contextlib.closing(Checkpoints(Path(folder), CheckpointSettings()))


def test_a_save_outlives_the_update_that_consumes_its_state_and_restores_on_any_mesh(tmp_path):
    trainer = trainer_for(tagged_policy(make_mesh(MeshShape(1, 4, 2))))
    batch = trainer.pack(example())
    trainer.update(batch)
    saved = jax.tree.map(np.array, trainer.state)
    with checkpoints_in(tmp_path) as checkpoints:  # Leaving it waits for the save.
        checkpoints.save(trainer.step, trainer.state, None)
        for _ in range(3):
            trainer.update(batch)

    for other in (trainer, *(trainer_for(tagged_policy(make_mesh(MeshShape(fsdp=devices)))) for devices in (2, 1))):
        placements = jax.tree.map(lambda leaf: leaf.sharding, other.state)
        with checkpoints_in(tmp_path) as checkpoints:
            loop.resume(other, checkpoints)
        assert other.step == 1 and jax.tree.map(lambda leaf: leaf.sharding, other.state) == placements
        jax.tree.map(np.testing.assert_array_equal, other.state, saved)

    trainer.update(batch)
    programs = trainer._update.begin, trainer._update.accumulate, trainer._update.apply
    assert [program._cache_size() for program in programs] == [1, 1, 1]
