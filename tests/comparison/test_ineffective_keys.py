import pytest
from helpers import make_small_flags

from ssl_cotrain import UserError, get_config
from ssl_cotrain.comparison import ineffective_keys
from ssl_cotrain.configuration.schema import SETTINGS


@pytest.fixture
def dry_run_command(tmp_path):
    return ["compare", "digits", "--dry-run", f"--workdir={tmp_path}", *make_small_flags()]


@pytest.mark.parametrize(
    "flags",
    [
        "--configs=freematch --vary=select.threshold=0.5,0.9",
        "--configs=fixmatch --config.select.top_share=0.5 --vary=select.threshold=0.5,0.9",
        "--configs=fixmatch --vary=select.passes=5,9",
        "--configs=fixmatch --vary=train.epochs=1,2",
        "--configs=supervised --vary=augment.student=weak,distort",
        "--configs=credible_interval --quick --vary=loss.entropy=0,1",
        "--configs=credible_interval --quick --vary=select.final_threshold=0.5,0.9",
        "--configs=credible_interval --quick --vary=train.rounds=2,3",
        "--configs=softmax_threshold --quick --vary=select.passes=5,9",
        "--configs=fixmatch --quick --vary=augment.student=weak,distort",
    ],
)
def test_key_without_effect_is_rejected(get_cli_error, dry_run_command, flags):
    key = flags.partition("--vary=")[2].partition("=")[0]
    assert f"{key} would have no effect" in get_cli_error(*dry_run_command, *flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--configs=supervised,fixmatch --vary=augment.student=weak,distort",
        "--configs=softmax_threshold,credible_interval --quick --vary=select.passes=5,9",
    ],
)
def test_key_with_effect_in_one_config_is_accepted(run_cli, dry_run_command, flags):
    assert run_cli(*dry_run_command, *flags.split())[0].count("would be run") == 4


@pytest.mark.parametrize("key", ["loss.ramp", "train.learning_rate", "guesses.share"])
def test_gradient_key_is_rejected_under_cotraining(key):
    configs = [get_config("default", {"train.solver": "cotraining"})]
    with pytest.raises(UserError, match="gradient"):
        ineffective_keys.check_key_has_effect(key, configs)


def test_every_pattern_matches_a_config_key():
    for requirement in ineffective_keys._REQUIREMENTS:
        for pattern in requirement.key_patterns:
            assert any(ineffective_keys.matches_any(key, [pattern]) for key in SETTINGS), pattern
