"""The scenes as a TFDS data set."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from var_jax.data import dataset
from var_jax.data.scenes.suites import LEVELS, scene_record
from var_jax.errors import UserError, require

# `multi_box` is for GRPO: like the paper's RL set, it holds only records with more than one box.
SPLITS = {"train": 3000, "multi_box": 3000, "validation": 600, "test": 600}


class VarScenes(tfds.core.GeneratorBasedBuilder):
    """Small targets, false premises and long chains."""

    VERSION = tfds.core.Version("1.1.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=level) for level in LEVELS]  # noqa: RUF012 (TFDS's interface)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(builder=self, features=dataset.features(), disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(split) for split in SPLITS}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for index in range(SPLITS[split]):
            yield index, dataset.to_example(scene_record(self.builder_config.name, split, index))


def load_scenes(level: str, split: str, data_dir: Path) -> dataset.StoredRecords:
    """Draws the data set into `data_dir` unless it is there. `split` may be sliced, as in `train[:1000]`."""
    require(level in LEVELS, f"the scenes have the levels {list(LEVELS)}, not '{level}'")
    require(split.partition("[")[0] in SPLITS, f"the scenes have the splits {list(SPLITS)}, not '{split}'")
    tfds.disable_progress_bar()
    builder = VarScenes(config=level, data_dir=data_dir, file_format="array_record")
    with contextlib.redirect_stdout(None):  # TFDS would announce a download, and there is none.
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    try:
        return dataset.StoredRecords(builder, split)
    except ValueError as error:
        raise UserError(f"'{split}' is not a split of the scenes; write a slice as train[:1000]") from error
