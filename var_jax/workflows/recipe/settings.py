"""What a recipe reads, keeps and mixes."""

import dataclasses
import re

from var_jax.data.readers.source import ReadSettings
from var_jax.data.splitting import BY_IMAGE, Splitter
from var_jax.errors import require

FORMAT_REQUEST = (
    "\nFirst describe what bears on the question between <visual_perception> and </visual_perception>, and follow "
    "each thing with its box in pixels, as <box>[x1,y1,x2,y2]</box>. Then reason step by step between <think> and "
    "</think>. Then give only the final answer between <answer> and </answer>. Write nothing outside these tags."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceSettings(ReadSettings):
    if_no_source: str = ""  # What the user must supply. Until `source` is set, the recipe does without it.
    if_no_images: str = ""  # Set for a source that comes without its images: where to get them.
    ground: bool = False  # Records that were never annotated get boxes from the grounding model.
    cold_start: bool = True  # Whether the cold start draws on it.

    # These shape the RL set alone.
    min_boxes: int = 0
    count: int = 0  # The most records that it gives; 0 is all.
    weight: float = 1.0  # Its share of `rl_records`, against the others' weights. 0 leaves it out.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.min_boxes, self.count, self.weight) >= 0, "min_boxes, count and weight must not be negative")


class Sources(dict[str, SourceSettings]):
    entry = SourceSettings()  # What a config's source starts from.


@dataclasses.dataclass(frozen=True)
class HarvestSettings:
    """A record's trace is a right reply of the base model or, failing that, whichever of the others is allowed."""

    records: int = 0  # The most that are tried; 0 is all.
    samples: int = 4  # Replies to each. With 0 no model runs.
    temperature: float = 1.0
    instruction: str = FORMAT_REQUEST  # Follows the question while sampling, and not in training.
    failures: int = 1  # The most wrong replies that a record keeps, as branches to abandon.
    given_traces: bool = True
    gold_boxes: bool = False  # A perception of the gold boxes alone, and then the answer.

    def __post_init__(self) -> None:
        counts = self.records, self.samples, self.temperature, self.failures
        require(min(counts) >= 0, "records, samples, temperature and failures must not be negative")
        require(self.samples or self.given_traces or self.gold_boxes, "set one of samples, given_traces and gold_boxes")


@dataclasses.dataclass(frozen=True)
class RecipeSettings:
    folder: str = "data/recipe"  # Gets `rl` and `cold_start`.
    sources: Sources = dataclasses.field(default_factory=Sources)
    exact_only: bool = False  # Keeps only the records that need no judge.
    rl_records: int = 0  # Of the train split; 0 is all that pass.
    validation: float = 0.0  # The share of images, or of a column's values, that neither set trains on.
    split_by: str = BY_IMAGE
    grounding_model: str = ""  # By default, the config's model.
    cold_start: HarvestSettings = HarvestSettings()

    def __post_init__(self) -> None:
        Splitter(self.validation)
        require(self.rl_records >= 0, "rl_records must not be negative")
        require(all(re.fullmatch(r"\w+", name) for name in self.sources), "a source's name is letters, digits and _")
        weights = {source.weight for source in self.sources.values() if source.weight}
        require(self.rl_records or len(weights) < 2, "sources of different weights need rl_records to share out")
