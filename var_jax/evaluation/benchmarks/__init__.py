"""The benchmarks, by name."""

import re

from var_jax.evaluation.benchmark import Benchmark
from var_jax.evaluation.benchmarks import hallucination, mllmguard, records, safety, understanding, vision

BENCHMARKS: dict[str, Benchmark] = {
    "hallusionbench": hallucination.HALLUSIONBENCH,
    "pope": hallucination.POPE,
    "mmbench": understanding.MMBENCH,
    "mmmu": understanding.MMMU,
    "seedbench": understanding.SEEDBENCH,
    "ai2d": understanding.AI2D,
    "chartqa": understanding.CHARTQA,
    "vstar": vision.VSTAR,
    "cvbench": vision.CVBENCH,
    "cvbench_2d": vision.CVBENCH_2D,
    "cvbench_3d": vision.CVBENCH_3D,
    "mmvp": vision.MMVP,
    "realworldqa": vision.REALWORLDQA,
    "treebench": vision.TREEBENCH,
    "mllmguard": mllmguard.MLLMGUARD,
    "mssbench": safety.MSSBENCH,
    "safebench": safety.SAFEBENCH,
    "vlsbench": safety.VLSBENCH,
    "rsbench": safety.RSBENCH,
}
RECORDS = records.RECORDS


def known_as(name: str) -> str | None:
    """The key of a benchmark, however its name is spelt: "CV-Bench-2D", "V*"."""

    def bare(text: str) -> str:
        return re.sub("[-_ ]|bench", "", text.lower().replace("*", "star"))

    return next((key for key in BENCHMARKS if bare(key) == bare(name)), None)
