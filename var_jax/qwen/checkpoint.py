"""A policy as a Hugging Face folder."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import jax.numpy as jnp
from etils import epath
from jax.sharding import Mesh

from var_jax.errors import UserError, located, require
from var_jax.qwen import config as architecture
from var_jax.qwen import tensors
from var_jax.qwen.model import EMBEDDING, shardings
from var_jax.qwen.policy import Limits, Policy
from var_jax.qwen.tokenizer import VISION_TOKENS, Tokenizer
from var_jax.trajectory.kinds import Kind


def find(model: str, *, weights: bool = True) -> Path:
    """The folder of a local model, or of a hub id after downloading it."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    looks_local = model.count("/") != 1 or model.startswith(("/", ".", "~")) or folder.parent.is_dir()
    require(not looks_local, f"model '{model}' is neither a folder nor a hub id such as Qwen/Qwen2.5-VL-7B-Instruct")
    try:
        patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"] if weights else ["*config.json"]
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"model '{model}' is not a folder, and the hub did not serve it: {cause}") from error


def read_json(file: Path | epath.Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not file.exists():
        return {}
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {file.name}: {error}") from error


def load_tokenizer(folder: Path) -> Tokenizer:
    from transformers import AutoTokenizer  # Takes seconds to import.

    found = (folder / "tokenizer.json").exists() or all((folder / n).exists() for n in ("vocab.json", "merges.txt"))
    require(found, "it has no tokenizer: tokenizer.json, or vocab.json and merges.txt")
    pretrained = AutoTokenizer.from_pretrained(folder)
    # The processor's template, which places images, wins over the tokenizer's.
    template = read_json(folder / "chat_template.json", optional=True).get("chat_template")
    pretrained.chat_template = template or pretrained.chat_template
    require(pretrained.chat_template, "it has no chat template")
    return Tokenizer(pretrained)


def _limits(preprocessor: dict[str, Any]) -> Limits:
    size = preprocessor.get("size") or {}
    return Limits(
        preprocessor.get("min_pixels") or size.get("shortest_edge") or Limits.min_pixels,
        preprocessor.get("max_pixels") or size.get("longest_edge") or Limits.max_pixels,
    )


class Contents(NamedTuple):
    """A model whose weights have not been read."""

    config: architecture.QwenConfig
    tensors: tensors.Tensors
    tokenizer: Tokenizer
    limits: Limits

    @classmethod
    def of(cls, policy: Policy) -> "Contents":
        unread = {name: tensors.Tensor.of(weight) for name, weight in policy.weights.items()}
        return cls(policy.config, unread, policy.tokenizer, policy.limits)

    def place(self, mesh: Mesh, dtype: jnp.dtype, exact: Callable[[str], bool] = lambda name: False) -> Policy:
        """A policy that computes in `dtype`. Weights are rounded to that, but for those whose names are `exact`."""
        placements = shardings(self.config, mesh)
        weights = {
            name: tensors.place(tensor, placements[name], tensor.dtype if exact(name) else dtype)
            for name, tensor in self.tensors.items()
        }
        return Policy(self.config, weights, self.tokenizer, self.limits, mesh, dtype)


def read_config(folder: Path | epath.Path) -> tuple[architecture.QwenConfig, Limits]:
    with located(f"model {folder}"):
        # Newer releases of transformers keep the image processor inside the processor's config.
        preprocessor = read_json(folder / "processor_config.json", optional=True).get("image_processor")
        preprocessor = preprocessor or read_json(folder / "preprocessor_config.json", optional=True)
        return architecture.from_json(read_json(folder / "config.json"), preprocessor), _limits(preprocessor)


def inspect(folder: Path, stored: tensors.Tensors | None = None) -> Contents:
    """A folder's model, checked for consistency. Its tensors are the folder's own unless they are given."""
    config, limits = read_config(folder)
    with located(f"model {folder}"):
        stored = tensors.checked(stored or tensors.in_folder(folder), config)
        tokenizer = load_tokenizer(folder)
        require(tokenizer.size <= config.vocab_size, f"its {tokenizer.size} tokens exceed {config.vocab_size} rows")
        return Contents(config, stored, tokenizer, limits)


def describe(contents: Contents, folder: Path) -> None:
    """Writes all of a Hugging Face folder but the weights."""
    tokenizer, limits, vision = contents.tokenizer, contents.limits, dataclasses.asdict(contents.config.vision)
    token_ids = {key: tokenizer.added[token] for key, token in VISION_TOKENS.items() if token in tokenizer.added}
    end_of_turn, end_of_text = tokenizer.ids[Kind.END_OF_TURN], tokenizer.ids[Kind.END_OF_TEXT]
    ends = {"bos_token_id": end_of_text, "eos_token_id": end_of_turn}
    dtype = {"dtype": contents.tensors[EMBEDDING].dtype.name}
    # Another decoder would not drop the branch that `<backtrack>` gives up, so it must not write one.
    backtrack = [tokenizer.ids[Kind.BACKTRACK]] if tokenizer.has_tags else []
    files = {
        "config.json": architecture.to_json(contents.config, token_ids | ends | dtype),
        "preprocessor_config.json": {
            "image_processor_type": "Qwen2VLImageProcessor",
            "processor_class": "Qwen2_5_VLProcessor",
            "min_pixels": limits.min_pixels,
            "max_pixels": limits.max_pixels,
            "size": {"shortest_edge": limits.min_pixels, "longest_edge": limits.max_pixels},
            "merge_size": vision["spatial_merge_size"],
            **{name: vision[name] for name in ("patch_size", "temporal_patch_size", "image_mean", "image_std")},
        },
        "generation_config.json": {
            "bos_token_id": end_of_text,
            "pad_token_id": end_of_text,
            "eos_token_id": [end_of_turn, end_of_text],
            "suppress_tokens": [*backtrack, *token_ids.values(), *range(tokenizer.size, contents.config.vocab_size)],
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    tokenizer.pretrained.save_pretrained(folder)
