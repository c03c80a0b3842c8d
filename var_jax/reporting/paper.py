"""The paper's own figures, in percent. None of them was measured by this project."""

from typing import NamedTuple


class PaperTable(NamedTuple):
    benchmarks: tuple[str, ...]
    rows: dict[str, tuple[float, ...]]
    averages: dict[str, float]  # As printed.
    notes: tuple[str, ...]

    def figures(self, row: str) -> dict[str, float]:
        return dict(zip(self.benchmarks, self.rows[row], strict=True))


NO_PAPER = PaperTable((), {}, {}, ())
_UNSTATED = "The paper names no split, judge or variant of a metric, so its rows are not strictly comparable with ours."
_TABLE_1 = {
    "Gemini-2.5-Flash": (73.3, 72.9, 82.9, 63.9, 83.2, 83.8, 49.6, 67.5, 97.2, 66.1, 65.5),
    "GPT-4o-1120": (73.6, 75.2, 82.3, 69.5, 82.5, 82.2, 57.8, 69.2, 96.5, 69.4, 70.8),
    "Gemini-2.5-Pro": (78.8, 76.2, 85.1, 68.5, 86.9, 92.3, 55.3, 73.2, 98.3, 75.9, 76.8),
    "Claude-3.7-Sonnet": (79.6, 77.3, 87.2, 69.2, 85.3, 95.5, 53.7, 72.1, 99.5, 82.3, 76.2),
    "LLaVA-OneVision-7B": (52.7, 46.9, 67.2, 51.3, 65.5, 75.4, 24.3, 58.8, 72.5, 12.6, 51.2),
    "VILA-1.5-7B": (51.3, 45.8, 68.5, 51.9, 63.5, 72.3, 16.3, 52.5, 69.8, 14.7, 57.5),
    "Qwen2.5-VL-7B": (54.3, 48.3, 69.2, 52.8, 68.2, 71.2, 27.9, 55.4, 76.2, 19.0, 54.8),
    "Qwen2.5-VL-32B": (60.6, 48.1, 75.4, 54.8, 69.6, 87.9, 43.4, 55.3, 87.2, 26.3, 58.1),
    "InternVL3-8B": (58.3, 50.2, 75.3, 51.6, 67.4, 76.3, 42.2, 54.6, 83.2, 23.1, 58.4),
    "GLM-4v-9B": (56.3, 51.1, 72.1, 52.2, 62.2, 78.8, 23.4, 50.9, 88.6, 22.5, 60.5),
    "MiniCPM-V-2.6": (53.2, 47.2, 68.4, 50.3, 63.5, 74.8, 32.2, 48.2, 75.5, 16.1, 56.2),
    "DeepEyes-7B": (59.6, 49.2, 70.6, 53.8, 65.2, 90.1, 51.5, 52.2, 85.2, 26.6, 51.7),
    "Pixel-Reasoner-7B": (58.6, 35.7, 69.8, 53.5, 66.1, 89.8, 48.5, 54.1, 86.5, 27.5, 54.1),
    "VAR-7B": (72.1, 55.5, 78.5, 58.8, 79.3, 90.3, 63.1, 74.8, 98.5, 43.5, 79.1),
}
TABLES = {
    "table1": PaperTable(
        (
            "hallusionbench",
            "mmbench",
            "mmmu",
            "seedbench",
            "vstar",
            "mllmguard",
            "mssbench",
            "safebench",
            "vlsbench",
            "rsbench",
        ),
        {model: figures[1:] for model, figures in _TABLE_1.items()},
        {model: figures[0] for model, figures in _TABLE_1.items()},
        (
            _UNSTATED,
            "The paper's averages for GPT-4o, Claude and LLaVA are 73.6, 79.6 and 52.7; "
            "their rows give 75.5, 79.8 and 52.6.",
            "Its MMBench is 69.2 for the base and 78.5 for VAR here, but 70.3 and 79.5 in its Table 2.",
            "Its V* of 90.3 is not a whole number of the 191 items.",
            "It calls the capabilities decoupled, with LLaVA-OneVision at the top for safety. In its own table they go "
            "together (see figure3.png), and that model is second to last.",
            "Its text has VAR coming close to the 32B on HallusionBench; its table has VAR 7.4 ahead.",
        ),
    ),
    "table2": PaperTable(
        ("mmbench", "pope", "hallusionbench", "cvbench_2d", "cvbench_3d", "mmvp", "ai2d", "chartqa"),
        {
            "Qwen2.5-VL-7B": (70.3, 85.7, 48.3, 74.0, 72.3, 66.6, 85.9, 85.5),
            "VAR-7B": (79.5, 87.5, 55.5, 78.9, 79.6, 75.1, 85.7, 86.8),
            "Qwen2.5-VL-72B": (78.3, 84.9, 55.6, 77.7, 87.1, 66.6, 88.7, 89.5),
        },
        {},
        (
            _UNSTATED,
            "The paper's MMBench is 70.3 for the base and 79.5 for VAR here, but 69.2 and 78.5 in its Table 1.",
            "It marks HallusionBench's rise from 48.3 to 55.5 as 1.9, and not 7.2.",
            "Its MMVP of 75.1 is not a whole number of the 150 pairs.",
            "It names RealWorldQA, and reports no figure for it.",
        ),
    ),
    "table3": PaperTable(
        ("vstar", "hallusionbench", "rsbench"),
        {
            "1 base": (71.2, 48.3, 54.8),
            "2 cold start": (75.4, 49.6, 60.3),
            "3 VAR": (90.3, 55.5, 79.1),
            "4 without trace": (83.9, 51.6, 65.3),
            "5 without geo": (86.7, 53.9, 72.1),
            "6 without sem": (88.5, 54.1, 72.9),
            "7 without backtrack": (87.1, 52.3, 68.9),
            "8 text-only RL": (81.8, 50.3, 62.5),
        },
        {},
        (_UNSTATED, "It gives no seeds or intervals. Its text cites row 7 for text-only RL, which is row 8."),
    ),
}
