"""Executes the runs of a grid: trains them, scores their criteria, or collects them for Slurm."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from ssl_cotrain.comparison import slurm
from ssl_cotrain.comparison.grid import Run
from ssl_cotrain.comparison.ineffective_keys import uses_config_threshold
from ssl_cotrain.comparison.quick import CRITERION_KEYS, QuickScorer
from ssl_cotrain.comparison.records import (
    Row,
    RunOutcome,
    RunStatus,
    describe_conditions,
    plan_grid_run,
    read_measurement,
)
from ssl_cotrain.errors import DivergedError, UserError
from ssl_cotrain.pipeline.callbacks import Callback
from ssl_cotrain.pipeline.run_plan import RunPlan, plan_without_weights, resolve_config
from ssl_cotrain.pipeline.train import execute_run
from ssl_cotrain.storage.workdir import RESULT_FILE, has_all_outputs
from ssl_cotrain.training.sharding import is_primary_host

log = logging.getLogger(__name__)


def _describe_threshold(config: ConfigDict) -> Row:
    is_used = uses_config_threshold(config) and not config.select.class_thresholds
    return {"threshold": float(config.select.threshold) if is_used else None}


def _adapt_config(config: ConfigDict) -> ConfigDict:
    resolved = resolve_config(config)
    return plan_without_weights(resolved, resolved, None).config


def _start_outcome(run: Run, plan: RunPlan, workdir: Path) -> RunOutcome:
    return RunOutcome(
        run,
        RunStatus.WOULD_RUN,
        workdir,
        describe_conditions(plan),
        has_outdated_definition=plan.has_outdated_definition,
    )


@dataclasses.dataclass(frozen=True)
class GridExecutor:
    """Brings each run of a grid as far as this process can.

    Attributes:
        directory: The comparison's.
        quick_scorer: Present under `--quick`.
        uses_slurm: Whether unfinished runs go into `tasks`, and are not trained.
        is_dry_run: Whether to leave them alone.
        callbacks: For each run that trains.
        tasks: The runs to submit, by workdir, since two cells may be the same run.
    """

    directory: Path
    quick_scorer: QuickScorer | None
    uses_slurm: bool
    is_dry_run: bool
    callbacks: Sequence[Callback]
    tasks: dict[Path, slurm.SlurmTask] = dataclasses.field(default_factory=dict)

    def iterate_resolved_configs(self, runs: Sequence[Run], key: str) -> Iterator[ConfigDict]:
        """Yields for each valid run the resolved config in which the varied `key` is read."""
        for run in runs:
            with contextlib.suppress(Exception):  # `execute_runs` reports it.
                if not self.quick_scorer:
                    yield _adapt_config(run.config)
                elif key in CRITERION_KEYS:
                    yield resolve_config(run.config, combine=False)
                else:
                    yield _adapt_config(self.quick_scorer.build_training_config(run))

    def execute_runs(self, runs: Sequence[Run]) -> list[RunOutcome]:
        """Returns each run's outcome. It raises only if every run fails, on invalid input."""
        outcomes, errors = [], []
        for index, run in enumerate(runs, 1):
            try:
                if self.quick_scorer:
                    outcomes.append(self._score_run(run, self.quick_scorer))
                else:
                    outcomes.append(self._train_run(run, f"Run {index} of {len(runs)}"))
            except Exception as error:  # A user's own code may raise anything.
                is_expected = isinstance(error, UserError | DivergedError)
                message = str(error) if is_expected else f"{type(error).__name__}: {error}"
                log.error("%s failed: %s", run, message)
                errors.append(error)
                outcomes.append(RunOutcome(run, RunStatus.FAILED, failure=message))
        if len(errors) == len(runs) and isinstance(errors[0], UserError):
            raise errors[0]
        return outcomes

    def _score_run(self, run: Run, scorer: QuickScorer) -> RunOutcome:
        if self.is_dry_run:
            config = scorer.build_training_config(run)
            return _start_outcome(run, *scorer.plan_training(config, is_dry_run=True))
        training = scorer.train_to_convergence(run)
        config = resolve_config(run.config, combine=False)
        outcome = _start_outcome(run, training.plan, training.workdir)
        return dataclasses.replace(
            outcome,
            status=RunStatus.FINISHED,
            conditions=outcome.conditions | _describe_threshold(config),
            measurement=scorer.score_criterion(config, training),
        )

    def _train_run(self, run: Run, progress_label: str) -> RunOutcome:
        start_time = time.monotonic()
        plan, workdir = plan_grid_run(
            run.config, run.cell.config_name, self.directory, self.is_dry_run
        )
        outcome = _start_outcome(run, plan, workdir)
        if "select.criterion" in run.cell.overrides:
            conditions = outcome.conditions | _describe_threshold(plan.config)
            outcome = dataclasses.replace(outcome, conditions=conditions)
        is_finished = (workdir / RESULT_FILE).exists()
        if not is_finished:
            if job_id := slurm.find_queued_job(workdir):
                return dataclasses.replace(outcome, status=RunStatus.QUEUED, job_id=job_id)
            if self.uses_slurm:
                return self._defer_to_slurm(outcome, plan, workdir)
            if self.is_dry_run:
                return outcome
        if not (self.is_dry_run or has_all_outputs(workdir)):
            log.info("%s: %s", progress_label, run)
            execute_run(plan, workdir, start_time, self.callbacks)
            if not is_primary_host():
                return dataclasses.replace(outcome, status=RunStatus.FINISHED_ON_PRIMARY_HOST)
        measurement = read_measurement(plan, workdir)
        return dataclasses.replace(outcome, status=RunStatus.FINISHED, measurement=measurement)

    def _defer_to_slurm(self, outcome: RunOutcome, plan: RunPlan, workdir: Path) -> RunOutcome:
        failure = None
        if not self.is_dry_run:
            self.tasks[workdir] = slurm.prepare_task(plan, workdir, self.callbacks)
            failure = slurm.describe_last_failure(workdir)
        return dataclasses.replace(outcome, status=RunStatus.WOULD_SUBMIT, failure=failure)
