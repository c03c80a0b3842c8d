"""How the commands set up JAX. Whatever a user has set in the environment stands."""

import os
from pathlib import Path

import jax

GPU_SHARE = 0.92  # JAX's default of 75% is too little for the 3B's training state.


def cache_compilations() -> None:
    """On disk, so that a second launch compiles nothing."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(home / "var-jax"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def configure() -> None:
    """Before any device is used."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_SHARE))
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is absent is no news here.
    # cuBLAS decodes faster than XLA's Triton products do, and takes no tuning at the start. The last of a flag wins.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_enable_triton_gemm=false {os.environ.get('XLA_FLAGS', '')}"
    cache_compilations()
