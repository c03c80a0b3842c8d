"""The paper's data recipe (section 3.2), and its full method on that data, which is row 3 of Table 3.

    JUDGE="--config.judge.url=http://localhost:8000/v1 --config.judge.model=Qwen/Qwen2.5-72B-Instruct"
    var-jax prepare --config=table3 --images=llava_next_raw_format $JUDGE
    var-jax train --config=table3 --workdir=runs/table3 $JUDGE

Hardware: 8 A100s of 80 GB, and a judge. Expected result: unknown; it has not been run on Qwen's weights or on VGR.
"""

from ml_collections import ConfigDict
from var_jax.configs import base, var_7b


def get_config() -> ConfigDict:
    config = var_7b.get_config()
    config.recipe.update(folder="data/table3", rl_records=32_800, validation=0.01)
    config.recipe.cold_start.records = config.cold_start.steps * config.cold_start.batch_size
    base.add_source(
        config,
        "vgr",
        source="hf://datasets/BytedanceDouyinContent/VGR",
        if_no_images="the folder into which you unpacked the llava_next_raw_format archives of the hub's "
        "lmms-lab/LLaVA-NeXT-Data, since VGR comes without images",
        skip_bad=True,  # Models wrote its boxes.
        min_boxes=2,
    )
    base.add_source(
        config,
        "ssui",
        if_no_source="SSUI is not public. If you have data like it, give --config.recipe.sources.ssui.source=FILE "
        "with the columns image, query, reasoning and, if it has one, answer.",
        ground=True,
        cold_start=False,
    )
    base.train_on_recipe(config)
    return config
