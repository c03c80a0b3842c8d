"""The paper's recipe on a TPU slice: Qwen2.5-VL-7B-Instruct, with its whole decoder trained.

    third_party/launch/tpu.sh NAME ZONE --config=var_7b_tpu --workdir=gs://BUCKET/7b \\
        --config.cold_start.data=gs://BUCKET/traces.jsonl --config.grpo.data=gs://BUCKET/train.jsonl

Hardware: a v6e-32, which is 8 hosts of 4 chips. Expected result: unknown; no TPU has run it.
"""

from ml_collections import ConfigDict
from var_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    # Each host decodes with one copy of the model, a key-value head to a chip.
    config.mesh.update(fsdp=8, tensor=4)
    config.cold_start.row_tokens = config.grpo.row_tokens = 4096  # Whole blocks of splash attention.
    return config
