"""How the commands set up JAX and the process. Whatever a user has set in the environment stands."""

import ctypes
import importlib.util
import os
import platform
from pathlib import Path

import jax

GPU_SHARE = 0.92  # JAX's default of 75% is too little for the 3B's training state.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From malloc.h.


def cache_compilations() -> None:
    """On disk, so that a second launch compiles nothing."""
    if jax.config.jax_compilation_cache_dir is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(home / "var-jax"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _keep_freed_memory() -> None:
    """On a CPU each call's buffers come from malloc, which would hand them back and fault their pages in again.

    Buffers over 1 GB are still handed back, so that the heap's holes stay small beside a large model.
    """
    has_accelerator = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if platform.libc_ver()[0] == "glibc" and not has_accelerator:
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 2**30), (_M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


def configure() -> None:
    """Before any device is used."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_SHARE))
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is absent is no news here.
    # cuBLAS decodes faster than XLA's Triton products do, and takes no tuning at the start. The last of a flag wins.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_enable_triton_gemm=false {os.environ.get('XLA_FLAGS', '')}"
    cache_compilations()
    _keep_freed_memory()
