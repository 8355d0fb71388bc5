"""What a comparison records about each run."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.builders.model_builder import is_pretrained
from ssl_cotrain.comparison.grid import Run
from ssl_cotrain.comparison.value_names import format_value
from ssl_cotrain.configuration.loader import make_config_slug
from ssl_cotrain.errors import UserError
from ssl_cotrain.pipeline.result import read_result
from ssl_cotrain.pipeline.run_plan import RunPlan, plan_run, plan_without_weights, resolve_config
from ssl_cotrain.storage.csv_table import read_records
from ssl_cotrain.storage.workdir import ROUNDS_FILE

# The columns of `rounds.csv` that the report plots, with their titles.
ROUND_METRIC_TITLES = {
    "test_accuracy": "Test accuracy",
    "validation_accuracy": "Validation accuracy",
    "pseudo_precision": "Precision of the accepted labels",
    "pseudo_coverage": "Coverage",
    "disagreement": "Disagreement between the views",
}

Scalar = str | int | float | None
Row = dict[str, Scalar]


class RunStatus(enum.Enum):
    """The state of a run. Each value is its text in `runs.csv`, with a slot for the job's id."""

    FINISHED = "finished"
    FINISHED_ON_PRIMARY_HOST = "finished; the primary host has the result"
    FAILED = "failed"
    WOULD_RUN = "would be run"
    WOULD_SUBMIT = "would be submitted"
    SUBMITTED = "submitted as job {job_id}"
    QUEUED = "queued or running as job {job_id}"


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The results of a finished run.

    Attributes:
        split: The split that `error` is measured on; None if no true label is known.
        metrics: By column name. Rates are fractions, and None where they are unknown.
        warnings: The run's warnings.
        precision_curve: The precision at each of `evaluation.metrics.COVERAGES`.
        round_metrics: For each key of `ROUND_METRIC_TITLES`, its value in each round.
        class_counts: `[num_rounds, num_classes]` counts of accepted pseudo-labels.
        classes: The class names.
    """

    split: str | None
    metrics: Mapping[str, float | None]
    warnings: Sequence[str] = ()
    precision_curve: Sequence[float | None] | None = None
    round_metrics: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    class_counts: Sequence[Sequence[int]] = ()
    classes: Sequence[ClassName] = ()


@dataclasses.dataclass(frozen=True)
class RunOutcome:
    """One run of a comparison, whether or not it has finished.

    Attributes:
        run: Its cell and config.
        status: Its state.
        workdir: None if the run could not be planned.
        conditions: From `describe_conditions`.
        measurement: Present if the status is `FINISHED`.
        job_id: Present if the status is `SUBMITTED` or `QUEUED`.
        failure: Why the run failed, or why the job before this submission did.
        has_outdated_definition: Whether its shipped config has since been redefined.
        published: A paper's figures for the same run, by column name.
    """

    run: Run
    status: RunStatus
    workdir: Path | None = None
    conditions: Row = dataclasses.field(default_factory=dict)
    measurement: Measurement | None = None
    job_id: str | None = None
    failure: str | None = None
    has_outdated_definition: bool = False
    published: Row = dataclasses.field(default_factory=dict)

    def get_metric(self, name: str) -> float | None:
        """Returns a metric, or None if the run has not finished or did not measure it."""
        return self.measurement.metrics.get(name) if self.measurement else None

    def format_status(self) -> str:
        """Returns the text of the `status` column."""
        if self.status is RunStatus.FAILED:
            return f"failed: {self.failure}"
        text = self.status.value.format(job_id=self.job_id)
        return f"failed: {self.failure}; {text}" if self.failure else text


def plan_grid_run(
    config: ConfigDict, name: str, directory: Path, is_dry_run: bool = False
) -> tuple[RunPlan, Path]:
    """Plans one run of a comparison.

    Args:
        config: The run's.
        name: Starts the name of a new workdir.
        directory: The comparison's.
        is_dry_run: Load no pretrained weights, unless they must be compared with a stored run's.
            Without them, the name of a new workdir is provisional.

    Returns:
        The plan, and the workdir that already holds the run or else a new one.
    """
    candidates = sorted(directory.glob(f"*-seed{config.seed}-*"))
    if is_dry_run and not candidates:
        resolved = resolve_config(config)
        plan = plan_without_weights(resolved, resolved, None)
        is_trainable = bool(plan.dataset.classes)
    else:
        plan = plan_run(config, workdirs=candidates)
        is_trainable = plan.is_trainable
    if not is_trainable:
        raise UserError("The data has no labels.")
    new_name = f"{make_config_slug(name)}-seed{config.seed}-{plan.run_id}"
    return plan, plan.workdir or directory / new_name


def describe_conditions(plan: RunPlan) -> Row:
    """Returns the settings that confound a comparison if they differ between its rows."""
    model, augment = plan.config.model, plan.config.augment
    pretraining = ["weights"] if is_pretrained(model.backbone) else []
    pretraining += map(format_value, plan.config.pretext.tasks)
    augmentations = [augment.labelled]
    if plan.config.train.pool_batch:
        augmentations.append(augment.student)
    network = f"{format_value(model.backbone)} {'/'.join(map(str, model.widths or ()))}".strip()
    return {
        "labels": len(plan.dataset.labeled_indices),
        "pool": len(plan.dataset.pool_indices),
        "network": f"{model.views} × {network}" if model.views > 1 else network,
        "pretraining": "+".join(pretraining) or "none",
        "augmentation": "+".join(dict.fromkeys(map(format_value, augmentations))),
    }


def read_measurement(plan: RunPlan, workdir: Path) -> Measurement:
    """Reads a finished run. Its error is on the validation set, else the test set, else the pool."""
    result = read_result(workdir)
    accuracies = {
        "validation": result.validation_accuracy,
        "test": result.test_accuracy,
        "pool": result.pool_accuracy,
    }
    errors = {split: 1 - value for split, value in accuracies.items() if value is not None}
    split = next(iter(errors), None)
    rounds = read_records(workdir / ROUNDS_FILE)
    return Measurement(
        split=split,
        metrics={
            "error": errors[split] if split else None,
            "test_error": errors.get("test") if split == "validation" else None,
            "precision": result.pseudo_precision,
            "coverage": result.pseudo_coverage,
            "basic_accuracy": result.basic_accuracy,
            "calibration_error": result.calibration_error,
            "seconds": result.seconds,
            "steps": result.steps,
        },
        warnings=result.warnings,
        precision_curve=result.precision_curve,
        round_metrics={
            name: [float(row[name] or "nan") for row in rounds] for name in ROUND_METRIC_TITLES
        },
        class_counts=[list(map(int, row["class_mix"].split())) for row in rounds],
        classes=plan.dataset.classes,
    )
