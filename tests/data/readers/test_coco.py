import collections
import json
import re

import pytest

from tests.sources import read, write
from var_jax.data.traces import boxes_in
from var_jax.errors import UserError

NAMES = {1: "cat", 2: "owl", 3: "person", 4: "bus"}
THINGS = [
    (1, 1, [5, 5, 20, 20]),
    (1, 2, [60, 10, 30, 30]),
    (1, 3, [0, 0, 9, 9]),
    (2, 4, [1, 1, 9, 9]),
    (2, 4, [20, 1, 9, 9]),
]


def instances(size=(100, 60)):
    annotations = [{"image_id": image, "category_id": kind, "bbox": box, "iscrowd": 0} for image, kind, box in THINGS]
    return {
        "info": {},
        "images": [{"id": id, "file_name": "pics/a.jpg", "width": size[0], "height": size[1]} for id in (1, 2, 3)],
        "annotations": [*annotations, {"image_id": 1, "category_id": 3, "bbox": [0, 0, 99, 59], "iscrowd": 1}],
        "categories": [{"id": id, "name": name} for id, name in NAMES.items()],
    }


def check_against(coco, records):
    """Answers each question again from its words and the annotations."""
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for record in records:
        own = collections.defaultdict(list)
        for each in (each for each in coco["annotations"] if str(each["image_id"]) == record.extras["image_id"]):
            x, y, width, height = each["bbox"]
            own[names[each["category_id"]]].append(None if each["iscrowd"] else [x, y, x + width, y + height])
        if asked := re.fullmatch(r"Is there an? (.+) in the image\?", record.query.question):
            boxes, answer = own[asked[1]], "yes" if own[asked[1]] else "no"
        elif asked := re.search('How many .*"(.+)"', record.query.question):
            boxes, answer = own[asked[1]], str(len(own[asked[1]]))
        else:
            asked = re.fullmatch(r"Is the (.+) (to the left .* of|above or below) the (.+)\?", record.query.question)
            (a,), (b,), vertical = own[asked[1]], own[asked[3]], asked[2].startswith("above")
            before = a[2 + vertical] <= b[vertical]
            assert before or b[2 + vertical] <= a[vertical]
            boxes, answer = [a, b], [["right", "left"], ["below", "above"]][vertical][before]
        assert record.answer == answer and None not in boxes
        for found in (record.boxes, boxes_in(record.trace)):
            assert [list(box) for box in found] == [pytest.approx(box, abs=0.01) for box in boxes]


def test_questions_agree_with_the_annotations_and_leave_crowds_out(folder):
    records = read(write(folder / "instances.json", instances()))
    check_against(instances(), records)
    kinds = ["existence", "existence", "counting"]
    assert [record.extras["suite"] for record in records] == [*kinds, "relation", *kinds]


def test_numbers_may_be_text_or_have_a_point(folder):
    clean = json.dumps(instances())
    for number in (r'"\1"', r"\1.0"):
        assert read(write(folder / "a.json", re.sub(r"\b(\d+)\b", number, clean))) == read(
            write(folder / "b.json", clean)
        )


def test_what_would_misplace_the_boxes_is_refused(folder):
    with pytest.raises(UserError, match=r"image 1 .*upright at 100 x 60, but was annotated at 60 x 100"):
        read(write(folder / "instances.json", instances((60, 100))))
    with pytest.raises(UserError, match="COCO's boxes are xywh in pixels"):
        read(write(folder / "instances.json", instances()), boxes="xyxy")
    with pytest.raises(UserError, match="entry 1 of `annotations`: `category_id` is missing"):
        read(write(folder / "captions.json", instances() | {"annotations": [{"image_id": 1, "caption": "A cat."}]}))


@pytest.mark.reference
def test_the_photographs_questions_are_right_and_balanced(reference):
    records = read(file := reference / "photos/annotations.json")
    check_against(json.loads(file.read_text()), records)
    answers = collections.Counter(record.answer for record in records)
    assert answers["yes"] == answers["no"] > 20 and all(answers[side] for side in ("left", "right", "2"))
