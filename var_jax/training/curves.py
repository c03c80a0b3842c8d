"""TensorBoard's curves. Not through a SummaryWriter: on a full disk its thread dies, and a run then waits for ever."""

import json
import pathlib
import time
from collections.abc import Mapping
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog


class Curves(EventsWriter):
    def __init__(self, folder: pathlib.Path, first_step: int):
        """Hides what an earlier launch drew from this step on."""
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(str(folder / "events"))
        self.write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def draw(self, step: int, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name == "samples":  # Indented, a reply is shown as text and not rendered as Markdown.
                point = summary.text(name, "\n\n".join(f"    {json.dumps(sample)}" for sample in value))
            else:
                point = summary.scalar(name, value)
            self.write_event(Event(wall_time=time.time(), step=step, summary=point))
