"""Runs the Hugging Face client against an in-process transport, with no socket."""

import hashlib
import importlib
import types

import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory
from tiny_backbones import write_siglip, write_vit

from ssl_cotrain.errors import UserError
from ssl_cotrain.features import model_files
from ssl_cotrain.features.pretrained_weights import load_backbone

COMMIT = "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch, caplog):
    """Serves `owner/model`. `.downloads` maps each file sent to the log's text at that time."""
    http = importlib.import_module(type(huggingface_hub.get_session()).__module__.split(".")[0])
    state = types.SimpleNamespace(directory=write_siglip(tmp_path / "model"), downloads={})

    def handle_request(request):
        _, _, repository, _, revision, name = request.url.path.split("/")
        path, headers = state.directory / name, {"X-Repo-Commit": COMMIT}
        if repository != "model":
            code = "GatedRepo" if repository == "gated" else "RepoNotFound"
            return http.Response(401, headers={"X-Error-Code": code})
        if revision not in ("main", "v1", COMMIT):
            return http.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if not path.exists():
            return http.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if request.method == "GET":
            state.downloads[name] = caplog.text
        content = path.read_bytes()
        headers["ETag"] = hashlib.sha256(content).hexdigest()
        return http.Response(200, headers=headers, content=content)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    transport = http.MockTransport(handle_request)
    huggingface_hub.set_client_factory(lambda: http.Client(transport=transport))
    yield state
    huggingface_hub.set_client_factory(default_client_factory)


def disable_network(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    huggingface_hub.set_client_factory(default_client_factory)


def test_size_is_announced_before_the_download(hub, monkeypatch):
    monkeypatch.setattr(model_files, "_MIN_ANNOUNCED_BYTES", 1)
    load_backbone("owner/model", 8)
    size = sum(path.stat().st_size for path in hub.directory.iterdir() if path.stem != "config")
    assert f"owner/model ({size / 1000:.1f}kB)" in hub.downloads["model.safetensors"]


@pytest.mark.parametrize("name", ["owner/model", "owner/model@v1", f"owner/model@{COMMIT}"])
def test_downloaded_model_loads_offline(hub, monkeypatch, name):
    expected = load_backbone(name, 8)
    disable_network(monkeypatch)
    assert load_backbone(name, 8) == expected


def test_preprocessor_missing_from_the_cache_is_downloaded(hub):
    huggingface_hub.hf_hub_download("owner/model", "config.json")
    huggingface_hub.hf_hub_download("owner/model", "model.safetensors")
    assert load_backbone("owner/model", 8).module.pixel_mean == (0.4, 0.5, 0.6)


def test_incomplete_cache_is_rejected_offline(hub, monkeypatch):
    huggingface_hub.hf_hub_download("owner/model", "config.json")
    huggingface_hub.hf_hub_download("owner/model", "model.safetensors")
    disable_network(monkeypatch)
    with pytest.raises(UserError, match="Without a network"):
        load_backbone("owner/model", 8)


def test_unsupported_model_is_rejected_before_its_weights_are_downloaded(hub):
    (hub.directory / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="bert"):
        load_backbone("owner/model", 8)
    assert list(hub.downloads) == ["config.json"]


def test_repository_without_safetensors_is_rejected(hub):
    (write_vit(hub.directory) / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"owner/model has no model\.safetensors"):
        load_backbone("owner/model", 8)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("./typo", "neither a directory"),
        ("runs/weights/typo", "neither a directory"),
        ("owner/two words", "neither a directory"),
        ("owner/typo", "neither a directory"),
        ("owner/model@typo", "no such revision"),
        ("owner/gated", "hf auth login"),
    ],
)
def test_invalid_name_is_rejected(hub, name, expected):
    with pytest.raises(UserError, match=expected):
        load_backbone(name, 8)
