"""What does, and what does not, make a stored run a different run."""

import shutil

import optax
import pytest
from helpers import ROOT, make_small_config, read_directory

import ssl_cotrain
from ssl_cotrain.algorithms import gates
from ssl_cotrain.algorithms.criteria import CRITERIA
from ssl_cotrain.configs import default
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.configuration.schema import SETTINGS
from ssl_cotrain.configuration.setting import Setting
from ssl_cotrain.configuration.user_files import load_object
from ssl_cotrain.pipeline.fingerprint import serialize_value
from ssl_cotrain.pipeline.run_plan import plan_run


@pytest.fixture
def hash_source(tmp_path):
    def hash_score_function(source):
        (tmp_path / "parts.py").write_text(source)
        return serialize_value(load_object(f"{tmp_path}/parts.py:score"))

    return hash_score_function


def test_hash_follows_the_code_of_a_users_file(hash_source):
    expected = hash_source("score = lambda e: 1")
    assert hash_source("score = lambda e: 1") == expected
    assert hash_source("score = lambda e: 2") != expected


def test_hash_ignores_comments_and_formatting(hash_source):
    assert hash_source("# Why.\nscore = lambda e:  1  # One.\n") == hash_source(
        "score = lambda e: 1"
    )


def test_hash_follows_an_optax_optimizers_arguments():
    assert serialize_value(optax.lion(1e-4)) == serialize_value(optax.lion(1e-4))
    assert serialize_value(optax.lion(1e-4)) != serialize_value(optax.lion(1e-3))
    assert serialize_value(optax.adam(1e-4, b1=0.8)) != serialize_value(optax.adam(1e-4))


def test_hash_follows_bound_values():
    def make_score(scale):
        return lambda evidence: scale * evidence

    assert serialize_value(make_score(1)) == serialize_value(make_score(1))
    assert serialize_value(make_score(1)) != serialize_value(make_score(2))


def test_hash_of_a_shipped_part_ignores_its_python_name(monkeypatch):
    criterion = ssl_cotrain.Criterion(CRITERIA["ups"].score, gates.TopFraction(0.5))
    expected = serialize_value(criterion).split(":")[-1]
    monkeypatch.setattr(criterion.score, "__qualname__", "renamed")
    assert serialize_value(criterion).split(":")[-1] == expected


def test_new_key_matters_only_away_from_its_base_value(npz_path, trained_workdir, monkeypatch):
    expected_id = plan_run(make_small_config(source=npz_path)).run_id
    monkeypatch.setitem(SETTINGS, "train.new_key", Setting(1, "Added by a later release"))
    plan = plan_run(make_small_config(source=npz_path), workdirs=[trained_workdir])
    assert (plan.workdir, plan.run_id) == (trained_workdir, expected_id)
    changed = make_small_config(source=npz_path, train__new_key=2)
    with pytest.raises(ssl_cotrain.UserError, match="new_key was 1 and is now 2"):
        ssl_cotrain.train(changed, trained_workdir)


@pytest.fixture
def redefined_default(trained_workdir, monkeypatch):
    """A later release's `default`, once `trained_workdir` has been trained with this one's."""
    get_config = default.get_config
    values = {"train.weight_decay": 0.5, "model.dropout": 0.1, "model.backbone": "bank_cnn"}
    monkeypatch.setattr(
        default, "get_config", lambda argument: override_config(get_config(argument), values)
    )


@pytest.mark.usefixtures("redefined_default")
@pytest.mark.parametrize("is_finished", [True, False])
def test_stored_run_keeps_its_definition_of_default(
    npz_path, trained_workdir, tmp_path, is_finished, caplog
):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    if not is_finished:
        (workdir / "result.json").unlink()
        (workdir / "model.safetensors").unlink()
    ssl_cotrain.train(make_small_config(source=npz_path), workdir)
    expected = read_directory(trained_workdir)[trained_workdir / "model.safetensors"]
    assert (workdir / "model.safetensors").read_bytes() == expected
    assert "earlier release's definition" in caplog.text


@pytest.mark.usefixtures("redefined_default")
def test_override_of_a_redefined_key_is_a_different_run(npz_path, trained_workdir):
    config = make_small_config(source=npz_path, train__weight_decay=0.4)
    with pytest.raises(ssl_cotrain.UserError, match="weight_decay was"):
        ssl_cotrain.train(config, trained_workdir)


def test_default_workdir_of_version_1_is_found_under_its_old_name(tmp_path, monkeypatch):
    stored = ROOT / "tests" / "stored" / "version_1"
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored / "finished", "runs/run-0123abcd")
    config = make_small_config(source=stored / "stripes.npz", model__hidden=0)
    assert ssl_cotrain.train(config).workdir.name == "run-0123abcd"
