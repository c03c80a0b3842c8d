"""How the commands set up JAX. Whatever a user has set in the environment stands."""

import functools
import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

import jax
from absl import logging

GPU_SHARE = 0.92  # JAX's default of 75% is too little for the 3B's training state.
XLA_FLAGS = (
    "--xla_gpu_enable_triton_gemm=false",  # cuBLAS decodes faster, and needs less tuning at the start.
    "--xla_gpu_shard_autotuning=false",  # Or a host that compiles would wait for one that found it in its cache.
)


def nvidia_cards() -> list[str]:
    """Those that this process may use, as CUDA_VISIBLE_DEVICES names them. No device is started."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card for card in map(str.strip, visible.split(",")) if card not in ("", "-1")]
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


@functools.cache
def warn_of_an_idle_card() -> None:
    if (
        not any("cuda" in plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins"))
        and nvidia_cards()
    ):
        logging.warning(
            'This machine has an NVIDIA GPU, but this JAX can only use the CPU. Run: pip install "jax[cuda13]"'
        )


def configure_libraries() -> None:
    """As much as is harmless in a user's own program. Compilations go on disk, so that a second launch makes none."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is absent is no news here.
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(home / "var-jax"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def configure() -> None:
    """Before any device is used."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_SHARE))
    os.environ["XLA_FLAGS"] = " ".join([*XLA_FLAGS, os.environ.get("XLA_FLAGS", "")])  # The last of a flag wins.
    configure_libraries()
