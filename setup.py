"""Packaging. `configs/` and `experiments/` ship inside the `var_jax` namespace."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="var-jax",
    version="0.5.0",
    description="Visual Attention Reasoning in JAX: Qwen2.5-VL, SFT, GRPO and a tree search that backtracks.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["var_jax*"]), "var_jax.configs", "var_jax.experiments"],
    package_dir={"var_jax": "var_jax", "var_jax.configs": "configs", "var_jax.experiments": "experiments"},
    package_data={"var_jax.reporting": ["page/*"]},
    license_files=["LICENSE", "third_party/NOTICE.md"],
    entry_points={"console_scripts": ["var-jax = var_jax.experiments.cli:dispatch"]},
    install_requires=[
        "absl-py>=2.1",
        "array-record>=0.8",
        "einops>=0.8",
        "etils[epath]>=1.13",
        "fastapi>=0.115",
        "flax>=0.12.8",
        "fsspec>=2025.1",
        "gcsfs>=2025.1",
        "grain>=0.2.12",
        "huggingface-hub>=1.0",
        "ijson>=3.3",
        "importlib-resources",  # tensorflow-datasets imports it without declaring it.
        "jax>=0.10.2,<0.12",  # Flax 0.12.12 cannot be imported beside JAX 0.12.2.
        "jaxtyping>=0.3",
        "jinja2>=3.1",
        "matplotlib>=3.9",
        "ml-collections>=1.1",
        "numpy>=2.0",
        "openai>=2.0",
        "openpyxl>=3.1",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "pillow>=11",
        "pyarrow>=18",
        "pydantic>=2.8",
        "safetensors>=0.7",
        "scipy>=1.13",
        "submitit>=1.5",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.9",
        "tokenizers>=0.22",
        "tqdm>=4.66",
        "transformers>=5.17",
        "uvicorn>=0.30",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],  # For drivers before 580.
        "tpu": ["jax[tpu]"],
        "test": [
            "build>=1.2",
            "gcp-storage-emulator>=2026.7",
            "portpicker>=1.6",
            "pytest>=8",
            "pytest-xdist>=3.6",
            "selenium>=4.20",
        ],
        # The reference implementation is pinned: some releases misplace still images in M-RoPE.
        "parity": ["torch==2.13.0", "transformers==5.27.1"],
        "lint": ["import-linter==2.18", "mypy==2.5.0", "ruff==0.17.8"],
    },
)
