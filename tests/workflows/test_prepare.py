import json
import resource
import time

import pytest
import tensorflow_datasets as tfds
from PIL import Image

from tests.helpers import finish, launch, noise, write_records
from tests.runs import assert_same_weights, in_both, settings_of, snapshot
from tests.runs import prepare as prepare_run
from tests.servers import hub, serving
from tests.sources import RULER, jpeg, read, write
from var_jax.data import dataset
from var_jax.data.readers.source import ReadSettings
from var_jax.data.record import each
from var_jax.data.splitting import Splitter
from var_jax.errors import UserError
from var_jax.reporting.contact_sheet import tile
from var_jax.workflows.prepare import prepare
from var_jax.workflows.sources import open_source
from var_jax.workflows.train import train


def prepared(file, out, splitter=None, overwrite=False, **reading):
    return prepare(ReadSettings(source=str(file), **reading), out, RULER, splitter, overwrite=overwrite)


def test_tfds_reads_what_was_written_across_shards_with_the_images_untouched(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_BYTES", 10_000)
    summary = prepared(write_records(tmp_path / "a.jsonl", 20), tmp_path / "out", Splitter(0.25))
    assert summary["splits"] == {"train": 15, "validation": 5} and len(list(tmp_path.glob("out/*train*"))) > 2
    examples = tfds.builder_from_directory((tmp_path / "out").rename(tmp_path / "moved")).as_data_source()
    stored = [example["images"][0] for split in examples.values() for example in split]
    assert sorted(stored) == sorted(file.read_bytes() for file in tmp_path.glob("a*.jpg"))
    assert len(open_source(f"{tmp_path}/moved:validation[:2]", RULER, None).records) == 2
    with pytest.raises(UserError, match="no split 'test'; it has"):
        open_source(f"{tmp_path}/moved:test", RULER, None)
    next(tmp_path.glob("moved/*train*")).write_bytes(b"cut")
    with pytest.raises(UserError, match="missing or damaged"):
        open_source(f"{tmp_path}/moved", RULER, None)


def test_a_run_is_the_same_from_a_file_from_its_data_set_and_from_parquet_that_holds_the_images(tmp_path):
    changes = prepare_run(tmp_path) | in_both(steps=1)
    prepared(tmp_path / "train.jsonl", tmp_path / "set")
    rows = map(json.loads, (tmp_path / "train.jsonl").read_text().splitlines())
    write(tmp_path / "train.parquet", [row | {"images": [(tmp_path / row["images"][0]).read_bytes()]} for row in rows])
    for name in ("train.jsonl", "set", "train.parquet"):
        train(settings_of(changes | in_both(data=tmp_path / name)), tmp_path / f"run-{name}")
        assert_same_weights(tmp_path / f"run-{name}", tmp_path / "run-train.jsonl")
    with pytest.raises(UserError, match="must be held out"):
        train(
            settings_of(changes | in_both(data=tmp_path / "set") | {"validation.data": f"{tmp_path}/set:train"}),
            tmp_path / "leaky",
        )


def test_a_refusal_writes_nothing_and_harms_nothing(tmp_path):
    good, out = write_records(tmp_path / "good.jsonl", 3), tmp_path / "sets/out"
    bad = write(tmp_path / "bad.jsonl", good.read_text().replace("good2", "gone"))
    with pytest.raises(UserError, match="line 3"):
        prepared(bad, out)
    assert not list(out.parent.iterdir())
    prepared(good, out)
    before = snapshot(out.parent)
    for file, place, overwrite, message in [
        (good, out, False, "already holds a data set"),
        (bad, out, True, "line 3"),
        (good, tmp_path, True, "not a prepared data set"),
    ]:
        with pytest.raises(UserError, match=message):
            prepared(file, place, overwrite=overwrite)
    assert snapshot(out.parent) == before
    assert prepared(bad, out, overwrite=True, skip_bad=True)["dropped"] == {"missing image": 1}
    assert json.loads((out / "dropped.jsonl").read_text())["name"] == f"{bad}, line 3"


def test_an_answer_that_is_none_of_its_options_is_a_bad_record(tmp_path):
    rows = [{"images": [], "question": "Q", "options": ["a cat", "a dog"], "answer": answer} for answer in "BC"]
    assert prepared(write(tmp_path / "a.jsonl", rows), tmp_path / "out", skip_bad=True)["dropped"] == {"no answer": 1}


def test_the_contact_sheet_draws_a_box_where_it_is(tmp_path):
    Image.new("RGB", (576, 288)).save(tmp_path / "a.png")
    row = {"images": ["a.png"], "question": "Q", "answer": "A", "boxes": [[100, 40, 200, 100]]}
    (record,) = read(write(tmp_path / "a.jsonl", [row]), boxes="xywh")
    assert tile(record).crop((0, 0, 288, 144)).getbbox() == (50, 20, 151, 71)


@pytest.mark.slow
def test_the_command_reads_the_hub_and_then_needs_no_network(tmp_path):
    image, repository = jpeg(noise(3000, 2000)), tmp_path / "repository"
    row = {"problem": "<image>What?", "answer": "It is a small cat.", "target_instances": [{"bbox": [5, 5, 12, 900]}]}
    write(repository / "data/train-0.parquet", [row | {"images": [name]} for name in ("pics/a.jpg", "../../../a.jpg")])
    write(repository / "data/test-0.parquet", [row | {"images": ["pics/a.jpg"]}])
    (repository / "pics").mkdir()
    (repository / "pics/a.jpg").write_bytes(image)

    def run(out, source="someone/some-set", status=0, **env):
        env |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_ENDPOINT": url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        return finish(launch("prepare", f"--source={source}", f"--out={tmp_path / out}", "--skip_bad", env=env), status)

    with serving(hub("someone/some-set", repository)) as url:
        out, _ = run("online")
        assert "the hub did not serve it" in run("none", "someone/other", 1)[1]
    for fact in (
        "1 TreeVGR RL",
        "not read   ",
        "1 records",
        "1 missing image",
        "1 are too small",
        "only a judge",
        ".jpg",
    ):
        assert fact in out
    assert "outside the folder" in (tmp_path / "online/dropped.jsonl").read_text()
    run("offline", HF_HUB_OFFLINE="1")
    assert [record.query.images for record in each(open_source(str(tmp_path / "offline"), RULER, None).records)] == [
        (image,)
    ]


@pytest.mark.slow
def test_a_killed_or_starved_prepare_leaves_the_old_data_set_and_no_new_one(tmp_path):
    small, out = write_records(tmp_path / "small.jsonl", 3, (200, 200)), tmp_path / "sets/out"
    large = write(tmp_path / "large.jsonl", small.read_text() * 20_000)
    prepared(small, out)
    before, flags = snapshot(out), (f"--source={large}", f"--out={out}", "--overwrite")
    process = launch("prepare", *flags)
    while process.poll() is None and not list(out.parent.glob(".out.new.partial/*")):
        time.sleep(0.01)
    with pytest.raises(UserError, match="another `prepare` is writing"):
        prepared(small, out, overwrite=True)
    process.kill()
    finish(process, -9)
    assert snapshot(out) == before and not list(out.parent.glob(".*/*.json"))
    full_disk = launch("prepare", *flags)
    resource.prlimit(full_disk.pid, resource.RLIMIT_FSIZE, (10**6, 10**6))
    assert "cannot write" in finish(full_disk, 1)[1]
    assert snapshot(out) == before and [each.name for each in out.parent.iterdir()] == ["out"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "pixels.jsonl"])
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, name):
    with (tmp_path / name).open("w") as file:
        if name == "pixels.jsonl":
            Image.new("1", (50_000, 50_000)).save(tmp_path / "a.png")
            json.dump({"images": ["a.png"], "question": "Q", "answer": "A"}, file)
        else:
            file.write({"a.json": '[{"question": "', "a.jsonl": '{"question": "', "a.csv": "question,answer\n"}[name])
            file.writelines("x" * 10**7 for _ in range(200))

    flags = f"--source={tmp_path / name}", f"--out={tmp_path / 'out'}"
    process = launch("prepare", *flags, env={"OPENBLAS_NUM_THREADS": "1"})
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (1_500_000_000,) * 2)
    _, message = finish(process, 1)
    (tmp_path / name).unlink()
    assert "under 4,000,000 characters" in message or "over 150,000,000 pixels" in message
