"""Checks data and writes it as a TFDS data set, or follows a config's recipe to its RL and cold-start sets.

var-jax prepare --source=train.csv --boxes=xywh --validation=0.05 --out=data/mine
var-jax prepare --config=table3 --images=llava_next_raw_format
"""

from absl import flags
from var_jax.experiments import cli, config_flag

from var_jax import storage
from var_jax.data.conventions import ORDERS, UNITS
from var_jax.data.readers.source import ReadSettings
from var_jax.data.splitting import BY_IMAGE, Splitter
from var_jax.errors import require
from var_jax.workflows import accounts
from var_jax.workflows.prepare import prepare, ruler_for
from var_jax.workflows.recipe.run import follow

SOURCE = flags.DEFINE_string("source", "", "A JSON Lines, JSON, CSV or parquet file, a folder of them, or a hub id.")
OUT = flags.DEFINE_string("out", "", "Where the data set goes: a folder, or gs://. For a recipe, its folder.")
IMAGES = flags.DEFINE_string("images", "", "The folder that images' paths start from. By default, the source's.")
BOXES = flags.DEFINE_enum("boxes", None, ORDERS, "How boxes are written, in place of what the format declares.")
BOX_UNITS = flags.DEFINE_enum("box_units", None, UNITS, "Their units. `resized` is Qwen2.5-VL's.")
SKIP_BAD = flags.DEFINE_bool("skip_bad", False, "Leave bad records out and count them, instead of writing nothing.")
VALIDATION = flags.DEFINE_float("validation", 0.0, "The share to hold out, as the split `validation`.")
SPLIT_BY = flags.DEFINE_string("split_by", BY_IMAGE, "What must not be in both splits: the image, or a column's value.")
MODEL = flags.DEFINE_string("model", "", "Count prompts' tokens with this model's tokenizer, and not roughly.")
OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace a data set that is there, once the new one is whole.")
CONFIG = flags.DEFINE_string("config", "", "The config whose recipe to follow. With --source, it only gives `limits`.")


def main(overrides: list[str]) -> None:
    require(SOURCE.value or CONFIG.value, "give --source and --out, or --config; see --help")
    if SOURCE.value:
        require(OUT.value, "give --out, the folder that the data set goes to")
        limits = config_flag.resolve(CONFIG.value or "base", overrides).limits
        boxes = {"boxes": BOXES.value or "", "box_units": BOX_UNITS.value or ""}
        reading = ReadSettings(source=SOURCE.value, images=IMAGES.value, skip_bad=SKIP_BAD.value, **boxes)
        splitter = Splitter(VALIDATION.value, SPLIT_BY.value)
        summary = prepare(reading, OUT.value, ruler_for(MODEL.value, limits), splitter, overwrite=OVERWRITE.value)
        print(accounts.of_data_set(storage.absolute(OUT.value), summary))
        return
    for flag in (BOXES, BOX_UNITS, SKIP_BAD, VALIDATION, SPLIT_BY, MODEL):
        require(not flag.present, f"--{flag.name} goes with --source; a recipe takes that setting from its config")
    settings = config_flag.resolve(CONFIG.value, overrides + [f"--config.recipe.folder={OUT.value}"] * bool(OUT.value))
    for step in follow(settings, IMAGES.value, overwrite=OVERWRITE.value):
        print(accounts.of_data_set(*step), end="\n\n", flush=True)


if __name__ == "__main__":
    cli.run(main)
