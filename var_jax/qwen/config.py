"""The architecture. Fields carry the names that they have in a Hugging Face `config.json`."""

import dataclasses
from typing import Any

from var_jax.errors import UserError, require


@dataclasses.dataclass(frozen=True)
class VisionConfig:
    depth: int = 32
    hidden_size: int = 1280
    intermediate_size: int = 3420
    num_heads: int = 16
    fullatt_block_indexes: tuple[int, ...] = (7, 15, 23, 31)
    patch_size: int = 14
    temporal_patch_size: int = 2
    spatial_merge_size: int = 2
    window_size: int = 112
    image_mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    image_std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)

    @property
    def cell_size(self) -> int:
        """The side, in pixels, of the square that becomes one token."""
        return self.patch_size * self.spatial_merge_size

    @property
    def window_cells(self) -> int:
        """The side of an attention window, in cells."""
        return self.window_size // self.cell_size


@dataclasses.dataclass(frozen=True)
class Adapters:
    """What LoRA adds to a model."""

    rank: int
    alpha: float
    tags: tuple[int, ...]  # The rows of the embedding and the head that train.

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclasses.dataclass(frozen=True)
class QwenConfig:
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int = 152064
    tie_word_embeddings: bool = False
    rms_norm_eps: float = 1e-6
    rope_theta: float = 1e6
    mrope_section: tuple[int, ...] = (16, 24, 24)
    vision: VisionConfig = dataclasses.field(default_factory=VisionConfig)
    adapters: Adapters | None = None

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads


PRESETS = {
    "3b": QwenConfig(36, 2048, 11008, 16, 2, vocab_size=151936, tie_word_embeddings=True),
    "7b": QwenConfig(28, 3584, 18944, 28, 4),
    "32b": QwenConfig(64, 5120, 27648, 40, 8, vision=VisionConfig(intermediate_size=3456)),
    "72b": QwenConfig(80, 8192, 29568, 64, 8, vision=VisionConfig(intermediate_size=3456)),
}


def _fields(cls: type, source: dict[str, Any]) -> dict[str, Any]:
    found = {field.name: source[field.name] for field in dataclasses.fields(cls) if source.get(field.name) is not None}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in found.items()}


def from_json(model: dict[str, Any], preprocessor: dict[str, Any]) -> QwenConfig:
    """Reads `config.json`, flat or with a `text_config`, and the pixel statistics of `preprocessor_config.json`."""
    require(model.get("model_type") == "qwen2_5_vl", f"its model_type is {model.get('model_type')}, not qwen2_5_vl")
    nested = model.get("text_config") or {}
    ties = {level["tie_word_embeddings"] for level in (model, nested) if "tie_word_embeddings" in level}
    require(len(ties) < 2, "tie_word_embeddings differs between config.json and its text_config; make them agree")
    text = model | nested
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    require(scaling in ("default", "mrope"), f"rotary scaling '{scaling}' is not supported")
    require(not text.get("use_sliding_window"), "sliding-window attention in the decoder is not supported")
    vision = VisionConfig(**_fields(VisionConfig, preprocessor | model.get("vision_config", {})))
    adapters = Adapters(**_fields(Adapters, model["adapters"])) if "adapters" in model else None
    try:
        config = QwenConfig(**_fields(QwenConfig, text | rope | {"adapters": adapters}), vision=vision)
    except TypeError as error:
        raise UserError(f"config.json is incomplete: {error}") from error
    require(2 * sum(config.mrope_section) == config.head_dim, "mrope_section must add up to half the head size")
    return config


def to_json(config: QwenConfig, others: dict[str, Any]) -> dict[str, Any]:
    """A `config.json` in the flat layout of the original release."""
    text = {name: value for name, value in dataclasses.asdict(config).items() if value is not None}
    vision = {name: value for name, value in text.pop("vision").items() if not name.startswith("image_")}
    return {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "rope_scaling": {"type": "mrope", "mrope_section": text.pop("mrope_section")},
        "vision_config": vision | {"out_hidden_size": config.hidden_size},
        **text,
        **others,
    }
