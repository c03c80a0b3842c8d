"""A policy as a Hugging Face folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import jax.numpy as jnp
from jax.sharding import Mesh

from var_jax.errors import UserError, located, require
from var_jax.qwen import config as architecture
from var_jax.qwen import tensors
from var_jax.qwen.policy import Limits, Policy
from var_jax.qwen.tokenizer import VISION_TOKENS, Tokenizer
from var_jax.trajectory.kinds import Kind


def find(model: str) -> Path:
    """The folder of a local model, or of a hub id after downloading it."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    looks_local = model.count("/") != 1 or model.startswith(("/", ".", "~")) or folder.parent.is_dir()
    require(not looks_local, f"model '{model}' is neither a folder nor a hub id such as Qwen/Qwen2.5-VL-7B-Instruct")
    try:
        patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"model '{model}' is not a folder, and the hub did not serve it: {cause}") from error


def read_json(file: Path, *, optional: bool = False) -> dict[str, Any]:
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
    config: architecture.QwenConfig
    stored: dict[str, tensors.Stored]
    tokenizer: Tokenizer
    limits: Limits


def inspect(folder: Path) -> Contents:
    """All of a checkpoint but its weights' values, checked for consistency."""
    with located(f"model {folder}"):
        # Newer releases of transformers keep the image processor inside the processor's config.
        preprocessor = read_json(folder / "processor_config.json", optional=True).get("image_processor")
        preprocessor = preprocessor or read_json(folder / "preprocessor_config.json", optional=True)
        config = architecture.from_json(read_json(folder / "config.json"), preprocessor)
        stored, tokenizer = tensors.survey(folder, config), load_tokenizer(folder)
        require(tokenizer.size <= config.vocab_size, f"its {tokenizer.size} tokens exceed {config.vocab_size} rows")
        return Contents(config, stored, tokenizer, _limits(preprocessor))


def load(folder: Path, mesh: Mesh, dtype: jnp.dtype, *, as_stored: bool = False) -> Policy:
    """A policy that computes in `dtype`. Its weights are read as that too, unless they are wanted `as_stored`."""
    config, stored, tokenizer, limits = inspect(folder)
    weights = tensors.read_weights(stored, config, mesh, None if as_stored else dtype)
    return Policy(config, weights, tokenizer, limits, mesh, dtype)


def save(policy: Policy, folder: Path) -> None:
    """Writes the weights as they are, under the original release's names."""
    tokenizer, vision = policy.tokenizer, dataclasses.asdict(policy.config.vision)
    token_ids = {key: tokenizer.added[token] for key, token in VISION_TOKENS.items() if token in tokenizer.added}
    token_ids |= {"bos_token_id": tokenizer.ids[Kind.END_OF_TEXT], "eos_token_id": tokenizer.ids[Kind.END_OF_TURN]}
    preprocessor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": "Qwen2_5_VLProcessor",
        "min_pixels": policy.limits.min_pixels,
        "max_pixels": policy.limits.max_pixels,
        "merge_size": vision["spatial_merge_size"],
        **{name: vision[name] for name in ("patch_size", "temporal_patch_size", "image_mean", "image_std")},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(architecture.to_json(policy.config, token_ids), indent=2))
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor, indent=2))
    tokenizer.pretrained.save_pretrained(folder)
    tensors.write_weights(policy.weights, folder)
