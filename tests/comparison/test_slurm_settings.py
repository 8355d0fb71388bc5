import pytest

from ssl_cotrain.comparison.slurm_settings import parse_settings
from ssl_cotrain.errors import UserError


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("1:30:00", 90), ("1-2", 1560), ("2:30", 3), ("0", 0), ("UNLIMITED", 0)],
)
def test_time_is_converted_to_minutes(text, expected):
    assert parse_settings({"time": text}).time_minutes == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"gpus-per-node": "1", "cpus-per-task": "4"}),
        ({"gpus": 0, "mem": 8, "partition": ""}, {"mem": "8G", "cpus-per-task": "4"}),
        ({"gres": "gpu:2", "cpus_per_gpu": 3}, {"gres": "gpu:2", "cpus-per-gpu": "3"}),
        (
            {"gpus": 0, "cpus": 0, "exclusive": True, "nice": 0, "time-min": 5, "hold": False},
            {"exclusive": True, "nice": "0", "time-min": "5"},
        ),
    ],
)
def test_settings_become_sbatch_options(settings, expected):
    assert parse_settings(settings).sbatch_options == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"partiton": "a"}, "'partition'"),
        ({"array": "0-3"}, "slurm.array"),
        ({"comment": "a\nb"}, "slurm.comment"),
        ({"a\nb": "c"}, "Unknown slurm key"),
        ({"time": "soon"}, "slurm.time"),
        ({"gpus": "many"}, "slurm.gpus"),
        ({"cluster": "pbs"}, "slurm.cluster"),
    ],
)
def test_invalid_setting_is_rejected(settings, expected):
    with pytest.raises(UserError, match=expected):
        parse_settings(settings)
