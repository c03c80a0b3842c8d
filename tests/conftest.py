import os
import tempfile
from pathlib import Path

import pytest

# Before JAX starts. Tests run on one device unless they ask for a mesh.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.92")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
_cache = tempfile.TemporaryDirectory()  # The commands' compilations stay out of the user's own cache.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")  # Tests make the same programs often.


@pytest.fixture(scope="session")
def reference():
    assert "VAR_JAX_REFERENCE" in os.environ, "set VAR_JAX_REFERENCE to the folder of reference files"
    return Path(os.environ["VAR_JAX_REFERENCE"])


@pytest.fixture(scope="session")
def torch_reference():
    pytest.importorskip("torch", reason="the parity tests need the `parity` extra")
    from third_party import transformers_reference

    return transformers_reference
