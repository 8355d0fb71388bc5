"""What a run started with `--from` inherits from its source run."""

from pathlib import Path

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue, PathLike
from ssl_cotrain.configuration.loader import (
    flatten_config,
    get_config,
    override_config,
    unflatten_config,
)
from ssl_cotrain.configuration.schema import SETTINGS, is_user_key
from ssl_cotrain.errors import UserError
from ssl_cotrain.pipeline.fingerprint import BACKBONE_KEY, is_user_code, serialize_value
from ssl_cotrain.pipeline.trained_model import Model
from ssl_cotrain.storage.workdir import RunRecord, read_record

# These keys determine the networks' inputs and shapes, so a warm start cannot change them.
_INHERITED_KEYS = (
    *("data.image_size", "pretext.tasks", "pretext.joint_tasks", "pretext.features"),
    *(BACKBONE_KEY, "model.finetune", "model.views", "model.widths", "model.depths"),
    *("model.fold", "model.hidden", "model.max_cells", "model.standardize", "model.whiten"),
)


def inherit_model_config(config: ConfigDict, source_model: Model) -> ConfigDict:
    """Returns `config` with the source model's architecture, unless it asks for another."""
    requested, inherited = flatten_config(config), flatten_config(source_model.config)
    for key in _INHERITED_KEYS:
        is_module = key == BACKBONE_KEY and not isinstance(requested[key], str)
        if not is_module and requested[key] not in (SETTINGS[key].default, inherited[key]):
            raise UserError(
                f"{key} is {requested[key]!r}, but the model of --from has {inherited[key]!r}."
            )
    return override_config(config, {key: inherited[key] for key in _INHERITED_KEYS})


def _restore_requested_config(workdir: PathLike, record: RunRecord) -> ConfigDict:
    """Returns the config that a stored run requested, without its data and its backbone."""
    values = {
        key: value
        for key, value in record["identity"].items()
        if (key in SETTINGS or is_user_key(key))
        and key != BACKBONE_KEY
        and not key.startswith("data.")
    }
    if any(map(is_user_code, values.values())):
        raise UserError(f"{workdir} was trained with your own code. Give its --config again.")
    if base := record["config"].get("base", ""):
        # JSON does not keep what marks a value as the shipped config's, and not the user's.
        shipped = flatten_config(get_config(base))
        values |= {
            k: v for k, v in shipped.items() if k in values and serialize_value(v) == values[k]
        }
    return unflatten_config(values | {"base": base})


def build_warm_start_config(
    workdir: PathLike, config: ConfigDict | None, overrides: dict[str, ConfigValue]
) -> ConfigDict:
    """Completes the config of a command that has `--from`.

    Args:
        workdir: The source run.
        config: The value of `--config`, or None for the source run's.
        overrides: The command's other settings. Without `data.source`, it is the source run's.

    Returns:
        The config of the new run.
    """
    record = read_record(Path(workdir))
    if config is None:
        config = _restore_requested_config(workdir, record)
    source = {"data.source": record["stages"][-1]["data"]["source"]}
    return override_config(config, source | overrides)
