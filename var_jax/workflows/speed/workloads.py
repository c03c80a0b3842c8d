"""What is timed: at the real sizes for an accelerator, and at small ones for a CPU."""

import dataclasses
from dataclasses import replace

from var_jax.errors import require, require_key
from var_jax.qwen.config import PRESETS, QwenConfig, VisionConfig

_SMALL_TOWER = VisionConfig(4, 128, 344, 2, fullatt_block_indexes=(3,))
_SMALL_MODEL = QwenConfig(4, 256, 1408, 4, 1, 4096, mrope_section=(8, 12, 12), vision=_SMALL_TOWER)
_TINY_TOWER = VisionConfig(2, 32, 64, 1, fullatt_block_indexes=(1,))
MODELS = PRESETS | {
    "small": _SMALL_MODEL,  # About the 7B's proportions, at a thousandth of its size.
    "small_with_qwens_vocabulary": replace(_SMALL_MODEL, vocab_size=QwenConfig.vocab_size),
    "tiny": QwenConfig(2, 64, 192, 2, 1, 1024, mrope_section=(4, 6, 6), vision=_TINY_TOWER),  # For large inputs.
}
# The odds of a tag against all words together. Left alone, random weights never close a tag, and fill their budget.
HABITS: dict[str, dict[str, float]] = {
    "rambling": {},
    "uneven": {"</visual_perception>": 1 / 500, "<done>": 100, "</answer>": 1 / 20},
    "searching": {"</visual_perception>": 1 / 64, "</node>": 1 / 32, "</answer>": 1}
    | {"<node>": 4, "<backtrack>": 1, "<done>": 1},
}
MIXED = ((224, 224), (640, 480), (336, 588), (1120, 896), (896, 896), (1024, 440), (500, 375))


@dataclasses.dataclass(frozen=True)
class Workload:
    """By default the reference workload: one GRPO step of the 7B with LoRA."""

    job: str = "grpo"  # A function of `jobs.py`.
    model: str = "7b"
    dtype: str = "auto"
    prompts: int = 16
    samples: int = 8
    images: tuple[tuple[int, int], ...] = ((896, 896),)  # Widths and heights, which the prompts take in turn.
    text_tokens: int = 128  # In each prompt, the chat's own included.
    reply_tokens: int = 384  # The budget.
    habit: str = "rambling"  # Of the policy: one of `HABITS`.
    rows: int = 128
    lora_rank: int = 64
    train_vision: bool = False
    whole_method: bool = False  # With the KL pass, R_sem and the validators.
    row_tokens: int = 4352
    remat: bool = False
    repeats: int = 2  # After the first, which compiles.
    has_peer: bool = False

    def __post_init__(self) -> None:
        sizes = (self.prompts, self.samples, self.text_tokens, self.reply_tokens, self.rows, 1 + self.repeats)
        require(min(sizes) >= 1, "counts of prompts, samples, tokens and rows must be at least 1")
        pairs = all(isinstance(size, list | tuple) and len(size) == 2 for size in self.images)
        require(self.images and pairs, "images is a list of [width, height]")
        require_key(self.model, list(MODELS), "model")
        require_key(self.habit, list(HABITS), "habit")
        require(self.habit == "rambling" or not MODELS[self.model].tie_word_embeddings, "a habit needs an untied head")


def _suite(lora: Workload, full: Workload, large: Workload) -> dict[str, Workload]:
    """In order of importance, since time may run out. `large` has inputs of the real sizes."""
    uneven = replace(large, prompts=large.rows * 3 // 8, images=MIXED, reply_tokens=2048, habit="uneven", repeats=1)
    one_long_row = replace(large, prompts=1, remat=True, repeats=1)
    return {
        "routes": replace(lora, job="routes"),
        "lora_step": replace(lora, has_peer=True),
        "restart": replace(lora, repeats=0),
        "full_step": replace(full, lora_rank=0, has_peer=True),
        "ask": replace(lora, job="ask", prompts=1, samples=1, lora_rank=0),
        "var_step": replace(lora, habit="searching", whole_method=True),
        "attention": replace(large, job="attention", samples=16, reply_tokens=2048),
        "uneven": uneven,
        "long_replies": replace(one_long_row, samples=16, reply_tokens=2048, row_tokens=34_816),
        "huge_image": replace(one_long_row, images=((4000, 3000),)),
        "trained_tower": replace(
            lora, job="sft", prompts=4 * lora.prompts, images=MIXED, train_vision=True, remat=True
        ),
        "sft": replace(lora, job="sft", prompts=4 * lora.prompts, images=MIXED),
        "evaluate": replace(uneven, job="evaluate", prompts=1000, samples=1, lora_rank=0, repeats=0),
        "records": replace(large, job="records", prompts=2000, images=((640, 480),)),
    }


_SMALL = Workload(
    model="small",
    prompts=4,
    images=((448, 448),),
    text_tokens=32,
    reply_tokens=96,
    lora_rank=8,
    row_tokens=1056,
    repeats=5,
)
_TINY = Workload(model="tiny", rows=32, lora_rank=8)
SUITES = {
    "real": _suite(Workload(), Workload(model="3b", remat=True), Workload()),
    # The host's work does not depend on the model, so a tiny one shows what it would cost the 7B.
    "small": _suite(_SMALL, _SMALL, _TINY) | {"host": replace(_TINY, rows=128)},
}
