"""TensorBoard scalars."""

import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

from tfc_jax import devices


def read_scalars(folder: Path) -> dict[str, dict[int, float]]:
    """Each tag's values by step. Where a resumed run repeats a step, the later value stands."""
    scalars: dict[str, dict[int, float]] = {}
    for path in sorted(folder.glob("events*")):
        data, end = path.read_bytes(), 0
        while (start := end + 12) < len(data):  # length, checksum, event, checksum
            end = start + struct.unpack_from("<Q", data, end)[0] + 4
            if end <= len(data):  # A kill may have cut the last one.
                event = Event.FromString(data[start : end - 4])
                for value in event.summary.value:
                    scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


class Scalars:
    """The first host writes each value at once.

    tensorboardX's writers would lose queued values in a kill, and cannot close on a full disk.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._write(file_version="brain.Event:2")
        # This hides what an interrupted run logged after its last checkpoint.
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def log(self, step: int, group: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._write(step=step, summary=scalar(f"{group}/{name}", value))

    def _write(self, **fields: Any) -> None:
        if devices.is_lead():
            event = Event(wall_time=time.time(), **fields).SerializeToString()
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for part in (struct.pack("<Q", len(event)), event):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))
