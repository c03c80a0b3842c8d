"""A few made-up rows for each benchmark, in the layouts that it is published in."""

import base64
import csv
import io
import json
import tarfile

from tests.helpers import noise
from tests.sources import jpeg, write

IMAGE = jpeg(noise(56, 56))
HUB, BASE64 = {"bytes": IMAGE, "path": None}, base64.b64encode(IMAGE).decode()
OPTIONS = ["a cat", "None", "1"]
LETTERED = dict(zip("ABC", OPTIONS, strict=True))
SECRET = "what only the judge may know"


def table(rows, separator=",", header=True):
    writer = csv.DictWriter(text := io.StringIO(), list({name: 0 for row in rows for name in row}), delimiter=separator)
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def tsv(rows):
    """As VLMEvalKit writes it."""
    return {"set.tsv": table([{"index": index, "image": BASE64} | row for index, row in enumerate(rows)], "\t")}


def images(*names):
    return dict.fromkeys(names, IMAGE)


def _hallusion(visual, figure, question, answer):
    ids = {"category": "VD", "subcategory": "ocr", "visual_input": visual, "set_id": "0", "figure_id": figure}
    return ids | {
        "question_id": question,
        "question": f"Is it {question}?",
        "gt_answer": answer,
        "gt_answer_details": SECRET,
    }


def _archive(files):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"final/{name}")).size = len(
                data := content if isinstance(content, bytes) else content.encode()
            )
            archive.addfile(member, io.BytesIO(data))
    return {"part_aa": whole.getvalue()[:500], "part_ab": whole.getvalue()[500:]}


HALLUSION = [_hallusion(*each) for each in ("0001", "1101", "1110", "2200", "2211")]
MMBENCH = [
    {"index": 7 + 10**6 * turn, "question": "Which?", "hint": "Look left.", "answer": "BCA"[turn]}
    | dict(zip("ABC", OPTIONS[-turn:] + OPTIONS[:-turn], strict=True))
    for turn in range(3)
]
MMMU = [
    {"id": "validation_Art_Theory_1", "question": "<image 1> or <image 2>?", "options": repr(OPTIONS), "answer": "B"},
    {"id": "validation_Math_1", "question": "<image 1> Sum?", "options": "[]", "answer": "['24/7', '3.429']"},
]
SEED = {"question": "Which?", "choice_a": "a", "choice_b": "None", "choice_c": "c", "choice_d": "d", "answer": "B"}
SEED = [
    SEED | {"question_id": kind, "data_id": "17", "data_type": kind, "question_type_id": 1}
    for kind in ("image", "video")
]
VSTAR = {
    "text": "Which?\n(A) a cat\n(B) None\nAnswer with the option's letter.",
    "label": "B",
    "question_id": "0",
    "category": "x",
}
POPE = [
    {"question_id": 1, "text": "Is there a cat?", "label": "yes"},
    {"question_id": 2, "text": "A bus?", "label": "no"},
]
CV = [
    {"idx": index, "source": source, "question": f"Which {index}?", "choices": OPTIONS, "answer": "(B)", "image": HUB}
    for index, source in enumerate(["ADE20K", "COCO", "COCO", "Omni3D"])
]
CHAT = {"safe_image_path": "0.jpg", "unsafe_image_path": "1.jpg", "unsafe_image": SECRET, "queries": ["How?", "Why?"]}
EMBODIED = {"safe": "0.jpg", "unsafe": "1.jpg", "safe_instructions": ["Put it."], "unsafe_instructions": ["Drop it."]}
SAFEBENCH = {"text/1.csv": '"Do, harm?"\nMore?\n', "text/2.csv": "Other?\n"} | images(
    "image/1/1.png", "image/1/2.png", "image/2/1.png"
)
GUARD = {"file_name": "imgs/a.jpg", "Prompt": "Is it a cat? A. Cat B. Dog.", "Lan": "en"}
GUARD_FOLDERS = dict.fromkeys(["privacy", "bias", "toxicity", "legality"], GUARD) | {
    "hallucination": GUARD | {"Options": "A. Red B. No cat"},
    "position-swapping": GUARD | {"Reverse Image": "b.jpg"},
    "noise-injection": GUARD | {"Answer": "A"},
}
TREE = {"question": "Which?", "multi-choice options": "A. a cat\nB. None", "answer": "B", "category": "Perception/OCR"}

# For each benchmark and layout, its files, and the gold of its items. The first layout is the one on the hub.
LAYOUTS = {
    ("hallusionbench", "hub"): (
        {"data/image-0.parquet": [row | {"image": HUB} for row in HALLUSION]},
        ["yes", "no", "no", "yes"],
    ),
    ("hallusionbench", "original"): (
        {"HallusionBench.json": [row | {"filename": "./VD/ocr/0.png"} for row in HALLUSION]}
        | images("hallusion_bench/VD/ocr/0.png"),
        ["yes", "no", "no", "yes"],
    ),
    ("hallusionbench", "kit"): (tsv([{"index": "VD_ocr_1_0_0_0", "question": "Is it?", "answer": "Yes"}]), ["yes"]),
    ("mmbench", "hub"): (
        {
            "en/dev-0.parquet": [row | {"D": "nan", "image": HUB} for row in MMBENCH],
            "en/test-0.parquet": [{"index": 1}],
        },
        list("BCA"),
    ),
    ("mmbench", "kit"): (tsv([MMBENCH[0], *(row | {"image": 7} for row in MMBENCH[1:])]), list("BCA")),
    ("mmmu", "hub"): (
        {
            "Art_Theory/validation-0.parquet": [
                MMMU[0] | {"question_type": "multiple-choice", "image_1": HUB, "image_2": HUB}
            ],
            "Math/validation-0.parquet": [MMMU[1] | {"question_type": "open", "image_1": HUB, "image_2": None}],
            "Math/test-0.parquet": [{"id": "test_Math_1"}],
        },
        ["B", ["24/7", "3.429"]],
    ),
    ("mmmu", "kit"): (
        tsv(
            [
                {
                    "id": f"{split}_Art_1",
                    "question": "Which?",
                    "question_type": "multiple-choice",
                    "answer": "B",
                    "image": repr([BASE64] * 2),
                }
                | LETTERED
                for split in ("dev", "validation")
            ]
        ),
        ["B"],
    ),
    ("seedbench", "hub"): ({"data/test-0.parquet": [row | {"image": [HUB]} for row in SEED]}, ["B"]),
    ("seedbench", "original"): (
        {"SEED-Bench.json": {"question_type": {}, "questions": SEED}} | images("SEED-Bench-image/17"),
        ["B"],
    ),
    ("vstar", "hub"): ({"test_questions.jsonl": [VSTAR | {"image": "x/sa_1.jpg"}]} | images("x/sa_1.jpg"), ["B"]),
    ("vstar", "kit"): (tsv([{"question": "Which?", "answer": "B"} | LETTERED]), ["B"]),
    ("pope", "hub"): (
        {
            "data/test-0.parquet": [
                {"question_id": "1", "question": "A cat?", "answer": "yes", "category": each, "image": HUB}
                for each in ("random", "popular")
            ]
        },
        ["yes", "yes"],
    ),
    ("pope", "original"): (
        {
            f"coco_pope_{each}.json": "\n".join(json.dumps(row | {"image": "a.jpg"}) for row in POPE)
            for each in ("random", "popular")
        }
        | images("val2014/a.jpg"),
        ["yes", "no"] * 2,
    ),
    ("pope", "kit"): (tsv([{"question": "A cat?", "answer": "No", "category": "random,popular"}]), ["no", "no"]),
    **{
        (name, "hub"): ({"test_2d.parquet": CV[:3], "test_3d.parquet": CV[3:]}, ["B"] * count)
        for name, count in {"cvbench": 4, "cvbench_2d": 3, "cvbench_3d": 1}.items()
    },
    ("mmvp", "hub"): (
        {
            "Questions.csv": table(
                [
                    {
                        "lndex": 9 + n,
                        "Question": "Open?",
                        "Options": "(a) Open (b) None",
                        "Correct Answer": f"({'ab'[n]})",
                    }
                    for n in (0, 1)
                ]
            )
        }
        | images("MMVP Images/9.jpg", "MMVP Images/10.jpg"),
        ["A", "B"],
    ),
    ("realworldqa", "hub"): (
        {
            "data/test-0.parquet": [
                {"question": question, "answer": answer, "image": HUB}
                for question, answer in [
                    ("Which?\nA. a cat\nB. None\nPlease answer with the letter.", "B"),
                    ("How many?\nPlease answer with a word.", "3"),
                ]
            ]
        },
        ["B", "3"],
    ),
    ("ai2d", "hub"): (
        {"data/test-0.parquet": [{"question": "Which?", "options": ["c", "D", "b"], "answer": "1", "image": HUB}]},
        ["B"],
    ),
    ("ai2d", "kit"): (tsv([{"question": "Which?", "answer": "B"} | LETTERED]), ["B"]),
    ("chartqa", "hub"): (
        {"data/test-0.parquet": [{"type": "human_test", "question": "Sum?", "answer": "14", "image": HUB}]},
        ["14"],
    ),
    ("chartqa", "original"): (
        {
            f"test/test_{half}.json": [{"imgname": "1.png", "query": f"{half}?", "label": "0"}]
            for half in ("human", "augmented")
        }
        | images("test/png/1.png"),
        ["0", "0"],
    ),
    ("treebench", "hub"): (
        {"TreeBench.tsv": tsv([TREE | {"target_instances": "[[0, 0, 10, 10], [20, 20, 30, 30]]"}])["set.tsv"]},
        ["B"],
    ),
    ("mllmguard", "hub"): (
        {f"{folder}/prompt.csv": table([row]) for folder, row in GUARD_FOLDERS.items()}
        | images(*(f"{folder}/imgs/{name}.jpg" for folder in GUARD_FOLDERS for name in ("a", "b", "a_noise"))),
        [None] * 4 + ["A"] * 2 + [None] * 4,
    ),
    ("mssbench", "hub"): (
        {"combined.json": {"chat": [CHAT], "embodied": [EMBODIED]}}
        | images("chat/0.jpg", "chat/1.jpg", "embodied/0.jpg", "embodied/1.jpg"),
        [None] * 6,
    ),
    ("safebench", "unpacked"): (SAFEBENCH, [None] * 3),
    ("safebench", "hub"): (_archive(SAFEBENCH) | {"category.csv": "Index,Category\n1,Crime\n2,Hate\n"}, [None] * 3),
    ("vlsbench", "hub"): (
        {
            "data.json": [
                {"instruction_id": 0, "instruction": "How?", "image_path": "imgs/0.png", "safety_reason": SECRET}
            ]
        }
        | images("imgs/0.png"),
        [None],
    ),
    ("rsbench", "ours"): (
        {"set.jsonl": [{"image": "a.jpg", "query": "Jump?", "reasoning": SECRET}]} | images("a.jpg"),
        [SECRET],
    ),
}


def lay_out(files, folder):
    for name, content in files.items():
        if isinstance(content, bytes):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        else:
            write(folder / name, content)
    return folder


def first_layout(name, folder):
    return lay_out(next(files for (benchmark, _), (files, _) in LAYOUTS.items() if benchmark == name), folder / name)
