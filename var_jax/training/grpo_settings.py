"""GRPO's settings, its published variants among them."""

import dataclasses
from collections.abc import Mapping

from var_jax import functions
from var_jax.errors import require, require_key
from var_jax.rewards.scoring import REWARDS
from var_jax.training.advantages import ADVANTAGES
from var_jax.training.losses import LOG_RATIOS
from var_jax.training.optimizer import OptimizerSettings
from var_jax.training.trainer import TrainSettings

AVERAGES = ("tokens", "replies", "budget")
CREDITS = ("shared", "no_gain")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrpoSettings(TrainSettings):
    data: str = ""
    steps: int = 256
    batch_size: int = 128
    optimizer: OptimizerSettings = OptimizerSettings(1e-6, weight_decay=0.01)
    group_size: int = 8
    temperature: float = 1.0
    labelled_validators: bool = False  # The paper's: they compare each perception with gold.
    sample_every: int = 10  # Steps between logged replies and audits of R_sem.

    rewards: Mapping[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(REWARDS, 1.0))
    reward_functions: tuple[str, ...] = ()  # Each FILE.py:NAME weighs `rewards[NAME]`, or else 1.
    advantage: str = "standardised"  # Or Dr. GRPO's "centred", or FILE.py:FUNCTION.
    credit: str = "shared"  # Abandoned vertices share their reply's advantage, or with "no_gain" only a negative one.
    abandoned_token_cost: float = 0.0  # Taken from a reply's reward for each token off its surviving path.

    loss: str = "grpo"  # Or "gspo", or FILE.py:FUNCTION.
    clip: float = 0.2
    clip_high: float = 0.0  # The upper side of the clip; 0 is `clip`.
    kl_weight: float = 0.01  # 0 drops the reference policy and its pass.
    average: str = "tokens"  # Or over "replies", each a mean of its tokens, or over their token "budget".
    minibatches: int = 1  # A step's groups are split into so many updates,
    passes: int = 1  # and these are all made so many times.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.group_size > 1, "group_size must be at least 2: an advantage compares replies")
        require(self.temperature > 0, "temperature must be above 0, or a group's replies are all the same")
        require(
            min(self.sample_every, self.minibatches, self.passes) > 0, "sample_every, minibatches and passes start at 1"
        )
        require(self.batch_size % self.minibatches == 0, "minibatches must divide batch_size")
        require(
            self.clip > 0 <= min(self.clip_high, self.kl_weight), "clip, clip_high and kl_weight must not be negative"
        )
        require(self.credit in CREDITS, f"credit must be one of {list(CREDITS)}")
        require(self.abandoned_token_cost >= 0, "abandoned_token_cost must not be negative")
        require(self.average in AVERAGES, f"average must be one of {list(AVERAGES)}")
        functions.require_known(self.advantage, ADVANTAGES, "advantage")
        functions.require_known(self.loss, LOG_RATIOS, "loss")
        require(all(map(functions.is_reference, self.reward_functions)), "reward_functions are each FILE.py:FUNCTION")
        names = [*REWARDS, *map(functions.name_of, self.reward_functions)]
        require(len(set(names)) == len(names), f"two rewards have the same name, among {names}")
        for name in self.rewards:
            require_key(name, names, "rewards")
        require(any(self.reward_weights.values()), "at least one reward needs a weight")

    @property
    def reward_weights(self) -> dict[str, float]:
        return dict.fromkeys(map(functions.name_of, self.reward_functions), 1.0) | dict(self.rewards)
