"""Files as users have them, and what reading them gives."""

import dataclasses
import io
import json

import pyarrow
import pyarrow.parquet

from var_jax.data.prompts import Ruler
from var_jax.data.readers.source import Reader, ReadSettings
from var_jax.qwen.policy import Limits

RULER = Ruler(Limits())


def jpeg(image, **options):
    image.save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def write(file, content):
    """Text as it is, and rows in the form that the suffix names."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        file.write_bytes(content.encode())
    elif file.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), file)
    else:
        file.write_text("\n".join(map(json.dumps, content)) if file.suffix == ".jsonl" else json.dumps(content))
    return file


def read(source, **settings):
    """The records, without their names."""
    records = (checked.record for checked in Reader(ReadSettings(source=str(source), **settings), RULER))
    return [dataclasses.replace(record, query=dataclasses.replace(record.query, name="")) for record in records]


def conversation(question, reply, **columns):
    return {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": reply}], **columns}
