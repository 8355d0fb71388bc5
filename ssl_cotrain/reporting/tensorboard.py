"""Writes the metrics of each round as TensorBoard events."""

import functools
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError

EVENTS_FILE = "events.out.tfevents.rounds"
_INDEX_COLUMNS = ("round", "step")
_MAX_CACHED_RECORDS = 2**16


def _encode_record(event: Event) -> bytes:
    """Returns a TFRecord: the length and the data, each followed by its checksum."""
    data = event.SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


@functools.lru_cache(_MAX_CACHED_RECORDS)  # Each call of `write_events` lists every round again.
def _encode_scalar(step: int, name: str, value: float) -> bytes:
    return _encode_record(Event(step=step, summary=scalar(name, value)))


def write_events(workdir: Path, rounds: Sequence[Mapping[str, Json]]) -> None:
    """Makes the workdir's event file hold exactly the numbers in `rounds`.

    It appends in place, because a running TensorBoard keeps the file open and would not follow a
    rename. Whatever a killed process left beyond `rounds` is truncated, so no round appears twice.

    Args:
        workdir: The run's.
        rounds: All the rows of `rounds.csv` so far.
    """
    content = _encode_record(Event(file_version="brain.Event:2")) + b"".join(
        _encode_scalar(row["step"], name, value)
        for row in rounds
        for name, value in row.items()
        if isinstance(value, int | float) and name not in _INDEX_COLUMNS
    )
    path = workdir / EVENTS_FILE
    try:
        with path.open("a+b") as file:
            file.seek(0)
            existing = file.read(len(content))
            valid_size = len(existing) if content.startswith(existing) else 0
            file.truncate(valid_size)
            file.write(content[valid_size:])
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
