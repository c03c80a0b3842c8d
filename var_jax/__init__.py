"""Visual Attention Reasoning in JAX. Start with `var_jax.load(model).ask(question, images=[...])`."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that importing the package costs nothing and starts no device.
    if name == "load":
        return importlib.import_module("var_jax.workflows.assistant").load
    if name in ("rewards", "training"):
        return importlib.import_module(f"var_jax.{name}")
    raise AttributeError(f"module 'var_jax' has no attribute {name!r}")
