"""Finds a pretrained model's files in a directory or on the Hugging Face Hub."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ssl_cotrain.errors import UserError

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
_MIN_ANNOUNCED_BYTES = 10**6


@contextlib.contextmanager
def _translate_hub_errors(repo_id: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise UserError(
            f"{repo_id} is a gated repository. Accept its terms on its Hugging Face page, then "
            "log in with `hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{repo_id} has no such revision. Check the text after `@`.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"model.backbone={repo_id} is neither a directory nor a Hugging Face repository. "
            "Check the name. For a private repository, log in with `hf auth login`."
        ) from error
    # The HTTP client's own exceptions pass through, and its package depends on the Hub's version.
    except Exception as error:
        raise UserError(
            f"Cannot download {repo_id} ({type(error).__name__}). Check the name. Without a "
            f"network, run `hf download {repo_id} --local-dir DIR` elsewhere, copy DIR here and "
            "pass --config.model.backbone=DIR; or train from scratch with "
            "--config.model.backbone=cnn."
        ) from error


def _download_files(repo_id: str, revision: str | None, file_names: Sequence[str]) -> None:
    """Downloads the files that exist. The Hub's cache also records those that do not."""
    import huggingface_hub as hub

    with _translate_hub_errors(repo_id):
        sizes = {}
        for name in file_names:
            if hub.try_to_load_from_cache(repo_id, name, revision=revision) is None:
                with contextlib.suppress(hub.errors.RemoteEntryNotFoundError):
                    sizes[name] = hub.hf_hub_download(
                        repo_id, name, revision=revision, dry_run=True
                    ).file_size
        if (total_bytes := sum(size or 0 for size in sizes.values())) >= _MIN_ANNOUNCED_BYTES:
            # A warning, so that a program with no logging setup shows it too.
            log.warning(
                "Downloading %s (%s) to %s. This happens once.",
                repo_id,
                tqdm.format_sizeof(total_bytes, "B"),
                hub.constants.HF_HUB_CACHE,
            )
        for name in sizes:
            hub.hf_hub_download(repo_id, name, revision=revision)


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """The files of one model.

    Attributes:
        directory: Holds them. For a repository it is the snapshot of one commit.
        repo_id: The repository that supplies missing files, or None for a user's directory.
    """

    directory: Path
    repo_id: str | None = None

    def fetch_files(self, file_names: Sequence[str]) -> None:
        """Downloads those of `file_names` that the repository has and `directory` lacks."""
        if self.repo_id:
            _download_files(self.repo_id, self.directory.name, file_names)


def find_model_files(name: str) -> ModelFiles:
    """Locates a model. It needs no network if its `config.json` is on disk.

    Args:
        name: A directory, `OWNER/MODEL`, or `OWNER/MODEL@REVISION`.

    Returns:
        The model's files, of which only `config.json` has been fetched.
    """
    if (directory := Path(name).expanduser()).is_dir():
        return ModelFiles(directory)
    repo_id, _, revision = name.partition("@")
    if repo_id.count("/") != 1 or name.startswith((".", "/", "~")):
        raise UserError(
            f"model.backbone={name} is neither a directory nor a Hugging Face name (OWNER/MODEL)."
        )
    import huggingface_hub as hub

    with _translate_hub_errors(repo_id):
        path = hub.try_to_load_from_cache(repo_id, CONFIG_FILE, revision=revision or None)
        if not isinstance(path, str):
            path = hub.hf_hub_download(repo_id, CONFIG_FILE, revision=revision or None)
    return ModelFiles(Path(path).parent, repo_id)
