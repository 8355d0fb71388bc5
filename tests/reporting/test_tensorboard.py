import pytest
from helpers import read_csv_rows
from tensorboardX.record_writer import RecordWriter

from ssl_cotrain.reporting.tensorboard import EVENTS_FILE, Event, write_events

ROUNDS = [{"round": index, "step": 10 * index, "loss": index / 4} for index in range(3)]


def read_records(workdir):
    data, records = (workdir / EVENTS_FILE).read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        records.append(data[12 : 12 + size])
        data = data[16 + size :]
    return records


def read_scalars(workdir, tag):
    events = map(Event.FromString, read_records(workdir))
    return [(e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == tag]


def test_events_of_a_run_equal_its_rounds(trained_workdir):
    rounds = read_csv_rows(trained_workdir / "rounds.csv")
    expected = [
        (int(row["step"]), pytest.approx(float(row["test_accuracy"]), abs=1e-5)) for row in rounds
    ]
    assert read_scalars(trained_workdir, "test_accuracy") == expected


def test_records_are_framed_as_tensorboardx_frames_them(tmp_path):
    write_events(tmp_path, ROUNDS)
    writer = RecordWriter(str(tmp_path / "expected"))
    for record in read_records(tmp_path):
        writer.write(record)
    writer.close()
    assert (tmp_path / EVENTS_FILE).read_bytes() == (tmp_path / "expected").read_bytes()


def test_reader_that_keeps_the_file_open_sees_the_next_round(tmp_path):
    write_events(tmp_path, ROUNDS[:2])
    with open(tmp_path / EVENTS_FILE, "rb") as reader:
        before = reader.read()
        write_events(tmp_path, ROUNDS)
        appended = reader.read()
    assert appended
    assert before + appended == (tmp_path / EVENTS_FILE).read_bytes()


@pytest.mark.parametrize("lost_byte_count", [0, 5])
@pytest.mark.parametrize("loss_before_kill", [0.25, 9.0])
def test_round_repeated_after_a_resume_appears_once(tmp_path, lost_byte_count, loss_before_kill):
    write_events(tmp_path, [ROUNDS[0], ROUNDS[1] | {"loss": loss_before_kill}])
    content = (tmp_path / EVENTS_FILE).read_bytes()
    (tmp_path / EVENTS_FILE).write_bytes(content[: len(content) - lost_byte_count])
    for count in (2, 3):
        write_events(tmp_path, ROUNDS[:count])
    assert read_scalars(tmp_path, "loss") == [(0, 0), (10, 0.25), (20, 0.5)]
