"""Real photographs and the real tokenizer, on a small checkpoint that transformers wrote."""

import collections
import json

import numpy as np
import pytest
from var_jax.experiments.config_flag import resolve

import var_jax
from var_jax.qwen import checkpoint
from var_jax.workflows.train import train

pytestmark = pytest.mark.reference


def questions(photos):
    """For each photograph with a large object that is alone of its kind: what is at the front, and where."""
    coco = json.loads((photos / "annotations.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for image in coco["images"]:
        found = [each for each in coco["annotations"] if each["image_id"] == image["id"] and not each["iscrowd"]]
        counts = collections.Counter(each["category_id"] for each in found)
        if alone := [each for each in found if counts[each["category_id"]] == 1 and min(each["bbox"][2:]) > 80]:
            (x, y, width, height), name = alone[0]["bbox"], names[alone[0]["category_id"]]
            boxes = [[x, y, x + width, y + height]]
            yield {
                "images": [str(photos / image["file_name"])],
                "question": f"Is there a {name}?",
                "answer": "yes",
                "boxes": boxes,
            }


def test_the_loss_falls_and_boxes_come_back_in_original_pixels(reference, torch_reference, tmp_path):
    tokenizer = checkpoint.load_tokenizer(reference / "qwen2.5-vl/7b").pretrained
    torch_reference.write_random_checkpoint(tmp_path / "model", tokenizer, vocab_size=151_936, tied=True)
    rows, data = list(questions(reference / "photos"))[:4], tmp_path / "photos.jsonl"
    data.write_text("\n".join(map(json.dumps, rows)))
    overrides = {
        "model": tmp_path / "model",
        "mesh.fsdp": 1,
        "limits.max_pixels": 30_000,  # About a third of each side, so that unscaled boxes would miss.
        "search.max_tokens": 96,
        "cold_start.data": data,
        "cold_start.steps": 80,
        "cold_start.batch_size": 4,
        "cold_start.wrong_branch_rate": 0,
        "cold_start.optimizer.learning_rate": 1e-2,
        "cold_start.optimizer.tag_learning_rate": 1e-2,
        "grpo.data": data,
        "grpo.steps": 2,
        "grpo.batch_size": 2,
        "grpo.group_size": 2,
    }
    train(resolve("base", [f"--config.{key}={value}" for key, value in overrides.items()]), tmp_path / "run")

    metrics = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert metrics[79]["loss"] < metrics[0]["loss"] / 20 and metrics[-1]["logprob_gap"] < 1e-4
    assistant = var_jax.load(tmp_path / "run")
    for row in rows:
        reply = assistant.ask(row["question"], images=row["images"])
        assert reply.answer == "yes"
        np.testing.assert_allclose([list(box) for box in reply.boxes], row["boxes"], atol=2)
