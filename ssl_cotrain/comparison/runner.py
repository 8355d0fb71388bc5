"""`compare`: executes the new runs of a grid, and summarises all of them."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.comparison import statistics
from ssl_cotrain.comparison.executor import GridExecutor
from ssl_cotrain.comparison.grid import Configs, Run, VariedValues, expand_grid
from ssl_cotrain.comparison.ineffective_keys import check_key_has_effect
from ssl_cotrain.comparison.outputs import write_outputs
from ssl_cotrain.comparison.quick import QUICK_REMARK, QuickScorer, check_quick_keys
from ssl_cotrain.comparison.records import Row, RunOutcome, RunStatus
from ssl_cotrain.comparison.remarks import describe_outcomes, describe_threshold_scales
from ssl_cotrain.comparison.result import Comparison
from ssl_cotrain.comparison.slurm import LOG_DIRECTORY, format_script, submit_tasks
from ssl_cotrain.comparison.slurm_settings import parse_settings
from ssl_cotrain.errors import UserError, make_unknown_name_error
from ssl_cotrain.pipeline.callbacks import Callback
from ssl_cotrain.pipeline.run_plan import resolve_config
from ssl_cotrain.storage.workdir import CONFIG_FILE, lock_directory
from ssl_cotrain.training.sharding import is_primary_host

log = logging.getLogger(__name__)

_LAUNCHERS = ("local", "slurm")


def compare(
    configs: Configs,
    vary: VariedValues | None = None,
    seeds: int | Iterable[int] = 1,
    *,
    workdir: PathLike,
    quick: bool = False,
    launcher: str = "local",
    slurm: Mapping[str, object] | None = None,
    dry_run: bool = False,
    callbacks: Sequence[Callback] = (),
    get_published: Callable[[Run], Row] | None = None,
    remarks: Sequence[str] = (),
) -> Comparison:
    """Runs configs × varied keys × seeds. Called again, it runs only what is new or changed.

    Args:
        configs: Configs by name, or the names or paths of configs. The first is the reference.
        vary: For each dotted key, a list of values, or a dictionary from their names to values.
        seeds: The seeds, or their count, starting from the first config's seed.
        workdir: Holds a workdir for each run, the tables and the report.
        quick: Train once for each seed, on the labels alone, and score each criterion on that.
        launcher: `local` trains in this process. `slurm` submits the runs that are neither finished
            nor queued, and returns.
        slurm: Slurm settings, such as `partition`, `gpus`, `time`, `setup` and any sbatch option.
        dry_run: Report what would be run, and write nothing.
        callbacks: As for `train`. They are called for the runs that train, not for finished ones.
        get_published: Returns a run's published figures, as additional columns.
        remarks: Lines to show under the summary.

    Returns:
        Each run's outcome and each cell's statistics.
    """
    _validate_launcher(launcher, bool(slurm), quick)
    slurm_settings, directory = parse_settings(slurm or {}), Path(workdir)
    runs = expand_grid(configs, vary or {}, seeds)
    if (directory / CONFIG_FILE).exists():
        raise UserError(f"{directory} is one run's workdir. Choose another for a comparison.")
    first_seed_runs = [run for run in runs if run.seed == runs[0].seed]
    for run in first_seed_runs:  # A misspelled name stops the grid before any run trains.
        resolve_config(run.config, combine=False)

    if quick:
        check_quick_keys(vary or {})
    quick_scorer = QuickScorer(first_seed_runs, directory, callbacks) if quick else None
    executor = GridExecutor(directory, quick_scorer, launcher == "slurm", dry_run, callbacks)
    for key in vary or {}:
        check_key_has_effect(key, executor.iterate_resolved_configs(first_seed_runs, key))
    scale_warnings = describe_threshold_scales(first_seed_runs)
    for warning in scale_warnings:
        log.warning("%s", warning)

    is_writing = is_primary_host() and not dry_run
    with lock_directory(directory) if is_writing else contextlib.nullcontext():
        outcomes = executor.execute_runs(runs)
        if tasks := list(executor.tasks.values()):
            job_ids = submit_tasks(tasks, directory / LOG_DIRECTORY, slurm_settings)
            outcomes = [_add_job_id(outcome, job_ids) for outcome in outcomes]
        if get_published:
            outcomes = [dataclasses.replace(o, published=get_published(o.run)) for o in outcomes]
        remarks = [*remarks, *([QUICK_REMARK] if quick else []), *scale_warnings]
        remarks += describe_outcomes(outcomes, include_warnings=quick)
        if pending := {o.workdir for o in outcomes if o.status is RunStatus.WOULD_SUBMIT}:
            remarks.append(format_script(len(pending), directory / LOG_DIRECTORY, slurm_settings))
        metric = statistics.MEAN_PRECISION if quick else statistics.ERROR
        comparison = Comparison(directory, outcomes, metric, remarks)
        if is_writing:
            write_outputs(comparison)
    return comparison


def _validate_launcher(launcher: str, has_slurm_settings: bool, quick: bool) -> None:
    if launcher not in _LAUNCHERS:
        raise make_unknown_name_error("launcher", launcher, _LAUNCHERS)
    if has_slurm_settings and launcher != "slurm":
        raise UserError("Slurm settings require --launcher=slurm.")
    if quick and launcher == "slurm":
        raise UserError("--quick runs locally, and cannot be combined with --launcher=slurm.")


def _add_job_id(outcome: RunOutcome, job_ids: Mapping[Path, str]) -> RunOutcome:
    if outcome.status is not RunStatus.WOULD_SUBMIT or outcome.workdir is None:
        return outcome
    job_id = job_ids[outcome.workdir.absolute()]
    return dataclasses.replace(outcome, status=RunStatus.SUBMITTED, job_id=job_id)
