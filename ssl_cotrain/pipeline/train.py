"""`train`: a config goes in, and a finished workdir comes out."""

import contextlib
import dataclasses
import glob
import logging
import time
from collections.abc import Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.data.description import format_class_counts
from ssl_cotrain.pipeline.callbacks import Callback
from ssl_cotrain.pipeline.data_loading import describe_data
from ssl_cotrain.pipeline.fingerprint import serialize_value
from ssl_cotrain.pipeline.result import Result, read_result, write_result
from ssl_cotrain.pipeline.run_plan import RunPlan, plan_run, plan_without_weights, resolve_config
from ssl_cotrain.pipeline.run_record import check_workdir, write_record
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.pipeline.time_estimate import estimate_seconds, format_duration
from ssl_cotrain.pipeline.trainer_setup import embed_class_names, validate_plan
from ssl_cotrain.storage.workdir import (
    RESULT_FILE,
    has_all_outputs,
    has_training_state,
    lock_directory,
)
from ssl_cotrain.training.sharding import assert_hosts_agree, is_primary_host

log = logging.getLogger(__name__)

_DEFAULT_PARENT_DIRECTORY = Path("runs")


def train(
    config: ConfigDict,
    workdir: PathLike | None = None,
    start_from: PathLike | None = None,
    name: str = "run",
    *,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains a classifier and labels the pool. Called again, it resumes or returns the result.

    Args:
        config: From `get_config`.
        workdir: By default `runs/NAME-ID`, where the id is a hash of the config and the data.
        start_from: A finished run, whose model and data this one builds on.
        name: The `NAME` of that default.
        callbacks: Each is called with a `RoundInfo` after each round. A mapping that it returns
            becomes columns of `rounds.csv`.

    Returns:
        The content of the workdir's `result.json`.
    """
    start_time = time.monotonic()
    plan, path = plan_in_workdir(config, workdir, start_from, name)
    if plan.has_outdated_definition:
        log.warning(
            "%s was started with an earlier release's definition of %r, and keeps it. "
            "Choose another workdir to train with the current one.",
            path,
            config.base,
        )
    if plan.workdir and has_all_outputs(path):
        log.info("%s is already finished.", path)
    return execute_run(plan, path, start_time, callbacks)


def plan_in_workdir(
    config: ConfigDict, workdir: PathLike | None, start_from: PathLike | None, name: str
) -> tuple[RunPlan, Path]:
    """Plans a run and chooses its workdir, from the arguments that `train` documents."""
    if workdir is not None:
        return plan_run(config, start_from, workdirs=[Path(workdir)]), Path(workdir)
    candidates = sorted(_DEFAULT_PARENT_DIRECTORY.glob(f"{glob.escape(name)}-????????"))
    plan = plan_run(config, start_from, workdirs=candidates)
    return plan, plan.workdir or _DEFAULT_PARENT_DIRECTORY / f"{name}-{plan.run_id}"


def execute_run(
    plan: RunPlan,
    workdir: Path,
    start_time: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains a planned run, resumes it, or reads its result.

    Args:
        plan: From `plan_run`.
        workdir: Where the run's files go.
        start_time: When this process's work on the run began, by `time.monotonic`.
        callbacks: Called after each round.

    Returns:
        The content of the workdir's `result.json`.
    """
    start_time = start_time or time.monotonic()
    is_complete = has_all_outputs(workdir)
    assert_hosts_agree(is_complete, "whether the run has finished")
    is_writing = is_primary_host() and not is_complete
    with lock_directory(workdir) if is_writing else contextlib.nullcontext():
        if plan.workdir != workdir and has_training_state(workdir):  # Started since it was planned.
            plan = plan_run(plan.requested_config, plan.start_from, workdirs=[workdir])
        initialize_workdir(plan, workdir)
        if has_all_outputs(workdir):
            return read_result(workdir)
        _log_plan(plan, workdir)
        return _train_and_write(plan, workdir, start_time, callbacks)


def initialize_workdir(plan: RunPlan, workdir: Path) -> None:
    """Marks the workdir as this run's, or raises a `UserError` if it is another's."""
    check_workdir(plan, workdir)
    if is_primary_host() and not has_training_state(workdir):
        if plan.is_trainable:
            # A config that is rejected here leaves the workdir free for a corrected one.
            validate_plan(plan)
        write_record(plan, workdir)


def _train_and_write(
    plan: RunPlan, workdir: Path, start_time: float, callbacks: Sequence[Callback]
) -> Result:
    from ssl_cotrain.pipeline import artifacts  # Plotting is slow to import.

    if not plan.is_trainable:
        if plan.dataset.classes:
            log.warning(
                "Training from class names alone requires co-training with a text tower, as in `default`."
            )
        return artifacts.write_first_suggestions(plan, workdir)
    was_finished = (workdir / RESULT_FILE).exists()
    output = train_model(plan, workdir, start_time, callbacks)
    result = artifacts.summarize_run(plan, output, workdir)
    for warning in result.warnings:
        log.warning("%s", warning)
    if is_primary_host():
        artifacts.write_artifacts(plan, output, result, workdir)
    if was_finished:
        return read_result(workdir)
    seconds = output.previous_seconds + time.monotonic() - start_time
    result = dataclasses.replace(result, seconds=round(seconds, 2))
    if is_primary_host():
        write_result(result)  # Last, since it marks the run as finished.
    return result


def _log_plan(plan: RunPlan, workdir: Path) -> None:
    dataset = plan.dataset
    log.info("Workdir: %s", workdir)
    log.info("Device: %d × %s", jax.device_count(), jax.devices()[0].device_kind)
    log.info("Classes (labels): %s", format_class_counts(dataset))
    log.info("Pool: %d unlabelled images", len(dataset.pool_indices))


def describe_run(config: ConfigDict, start_from: PathLike | None = None) -> str:
    """Returns how a run would read its data, and a time estimate. It writes no workdir."""
    config = resolve_config(config)
    plan = plan_without_weights(config, config, None if start_from is None else Path(start_from))
    seconds = estimate_seconds(plan.config, len(plan.dataset.train_indices), plan.encoder.shape)
    lines = [
        describe_data(plan.data),
        f"Backbone: {serialize_value(plan.config.model.backbone)}",
        f"Estimated time: {format_duration(seconds)} on two CPU cores, with nothing cached",
    ]
    return "\n".join(lines)


def fill_cache(plan: RunPlan) -> None:
    """Caches the frozen features. Planning the run has already downloaded and decoded the rest."""
    for images in (plan.dataset.train, plan.dataset.validation, plan.dataset.test):
        if images:
            plan.encoder.encode(images.values, images.digests)
    embed_class_names(plan)
