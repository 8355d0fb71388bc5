"""`--quick`: trains on the labels alone, then scores every criterion on the same predictions."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.builders.method_builder import build_criterion, build_selection
from ssl_cotrain.comparison.criterion_metrics import measure_criterion
from ssl_cotrain.comparison.grid import Run
from ssl_cotrain.comparison.ineffective_keys import matches_any
from ssl_cotrain.comparison.records import Measurement, plan_grid_run
from ssl_cotrain.configuration.loader import flatten_config, override_config, unflatten_config
from ssl_cotrain.data.dataset import UNKNOWN_LABEL
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.pipeline.callbacks import Callback
from ssl_cotrain.pipeline.fingerprint import compute_fingerprint
from ssl_cotrain.pipeline.run_plan import RunPlan, resolve_config
from ssl_cotrain.pipeline.stored_model import load
from ssl_cotrain.pipeline.train import execute_run
from ssl_cotrain.pipeline.trained_model import Model
from ssl_cotrain.storage.atomic import read_json, write_json
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.training.inference import predict_and_score
from ssl_cotrain.training.method import Selection
from ssl_cotrain.training.sharding import is_primary_host

log = logging.getLogger(__name__)

QUICK_REMARK = (
    "Each seed's networks are the first config's, trained on the labels alone, and every criterion "
    "scored the same predictions. Precision at N is that of the best-scored N% of the pool. Mean "
    "precision is its mean over all coverages; aurc, the area under the risk-coverage curve, is "
    "100 minus that. Precision and coverage alone are at the threshold that a run starts with, and "
    "are blank for a gate with state, which only a full run can train."
)
CRITERION_KEYS = (
    *("select.criterion", "select.passes", "select.threshold"),
    *("select.class_thresholds", "select.top_share"),
)
# The shared training has the base values of these keys, or those of `_SUPERVISED_VALUES`.
_RESET_KEYS = (
    *("select.*", "loss.*", "guesses.*", "cotraining.*", "predict.*", "pretext.joint_tasks"),
    *("train.restart", "train.cycle_per_round", "train.schedule"),
)
_SUPERVISED_VALUES = {"train.solver": "gradient", "train.rounds": 1, "train.pool_batch": 0}
_LENGTH_KEYS = ("train.steps", "train.epochs", "train.fewest_steps", "train.budget")
_DEFAULT_DROPOUT = 0.5

# Training has converged once it fits the labelled images this well.
_MIN_TRAINING_ACCURACY = 0.98
_MIN_TRAINING_CONFIDENCE = 0.9
_EXTENSION_FACTOR = 3
_MAX_EXTENSIONS = 3
_MAX_EXTENDED_STEPS = 10_000

# Logits keep growing on labels that are already fitted. Above log-odds of 17 a probability rounds to
# 1 in float32, and criteria would be ranked by how they round. So a temperature limits a high
# percentile of the labelled images' log-odds.
_MAX_LOG_ODDS = 13.0
_LOG_ODDS_PERCENTILE = 95
_MAX_FIT_EXAMPLES = 2000

_CACHE_DIRECTORY = "criteria"
_CACHE_VERSION = 2
_STORED_FIT_KEYS = ("accuracy", "mean_confidence", "high_log_odds")


class TrainingFit(NamedTuple):
    """How the networks predict their own training labels."""

    accuracy: float
    mean_confidence: float
    high_log_odds: float

    @property
    def has_converged(self) -> bool:
        return (
            self.accuracy >= _MIN_TRAINING_ACCURACY
            and self.mean_confidence >= _MIN_TRAINING_CONFIDENCE
        )

    @property
    def temperature(self) -> float:
        return max(self.high_log_odds / _MAX_LOG_ODDS, 1.0)


class SharedTraining(NamedTuple):
    """A finished run on the labels alone, and how it fits them."""

    plan: RunPlan
    workdir: Path
    step_count: int
    fit: TrainingFit


def check_quick_keys(varied_keys: Iterable[str]) -> None:
    """Raises a `UserError` for a varied key that neither the shared training nor a criterion reads."""
    for key in varied_keys:
        if key not in CRITERION_KEYS and matches_any(key, (*_RESET_KEYS, *_SUPERVISED_VALUES)):
            raise UserError(
                f"Varying {key} would have no effect under --quick, which trains on the labels "
                "alone and applies each criterion once. Omit --quick to vary it."
            )


def _get_true_labels(plan: RunPlan) -> np.ndarray:
    return plan.dataset.encode_labels(plan.dataset.train.class_names)


def _get_scored_indices(plan: RunPlan) -> np.ndarray:
    pool_indices = plan.dataset.pool_indices
    return pool_indices[_get_true_labels(plan)[pool_indices] != UNKNOWN_LABEL]


def _encode_training_images(plan: RunPlan, model: Model) -> Inputs:
    return model.encoder.encode(plan.dataset.train.values, plan.dataset.train.digests)


def _measure_fit(plan: RunPlan, workdir: Path) -> TrainingFit:
    path = workdir / _CACHE_DIRECTORY / "fit.json"
    if path.exists():
        stored = read_json(path)
        return TrainingFit(*(stored[key] for key in _STORED_FIT_KEYS))
    model = load(workdir, plan.requested_config)
    shuffled = np.random.default_rng(plan.config.seed).permutation(plan.dataset.labeled_indices)
    indices = np.sort(shuffled[:_MAX_FIT_EXAMPLES])
    predictions = predict_and_score(
        model.predictor,
        model.variables,
        _encode_training_images(plan, model),
        indices,
        extras=frozenset({"probabilities"}),
    )
    # Not `1 - confidence`, which rounds to 0.
    other_mass = np.sort(np.asarray(predictions.probabilities), axis=-1)[:, :-1].sum(-1)
    log_odds = np.log(predictions.confidence) - np.log(other_mass.clip(np.finfo(np.float32).tiny))
    fit = TrainingFit(
        accuracy=float(np.mean(predictions.labels == _get_true_labels(plan)[indices])),
        mean_confidence=float(predictions.confidence.mean()),
        high_log_odds=float(np.percentile(log_odds, _LOG_ODDS_PERCENTILE)),
    )
    if is_primary_host():
        write_json(
            path, {"version": _CACHE_VERSION, **dict(zip(_STORED_FIT_KEYS, fit, strict=True))}
        )
    return fit


def _measure_selections(
    training: SharedTraining, selections: Sequence[Selection]
) -> list[Measurement]:
    """Scores the pool by every criterion in one pass."""
    plan, dataset = training.plan, training.plan.dataset
    model = load(training.workdir, plan.requested_config)
    model.check_dropout("select.criterion", max(item.criterion.passes for item in selections))
    true_labels, indices = _get_true_labels(plan), _get_scored_indices(plan)
    needs_features = any(getattr(item.gate, "needs_features", False) for item in selections)
    log.info("Scoring %d criteria on the pool.", len(selections))
    predictions = predict_and_score(
        model.predictor,
        model.variables,
        _encode_training_images(plan, model),
        indices,
        tuple(selection.criterion for selection in selections),
        temperature=training.fit.temperature,
        seed=plan.config.seed,
        labeled_set=LabeledSet(dataset.labeled_indices, true_labels[dataset.labeled_indices]),
        extras=frozenset({"features"} if needs_features else ()),
    )
    return [
        measure_criterion(
            selection.gate,
            predictions.get_scored(index),
            true_labels[indices],
            len(dataset.classes),
        )
        for index, selection in enumerate(selections)
    ]


def _get_cache_path(workdir: Path, config: ConfigDict) -> Path:
    fingerprint = compute_fingerprint(config)
    digest = compute_digest([_CACHE_VERSION, *(fingerprint[key] for key in CRITERION_KEYS)])
    return workdir / _CACHE_DIRECTORY / f"{digest}.json"


class QuickScorer:
    """Trains each seed's networks once, and scores the criteria of a grid on them."""

    def __init__(self, runs: Sequence[Run], directory: Path, callbacks: Sequence[Callback]) -> None:
        """Takes one seed's `runs`, the comparison's `directory`, and the training's `callbacks`."""
        self._directory, self._callbacks = directory, callbacks
        self._first_config = runs[0].config
        self._varied_keys = set(runs[0].cell.overrides)
        configs = [resolve_config(run.config, combine=False) for run in runs]
        self._min_views = max(build_criterion(config.select).views for config in configs)
        self._shipped_criterion_configs = [
            config for config in configs if isinstance(config.select.criterion, str)
        ]

    def build_training_config(self, run: Run) -> ConfigDict:
        """Returns the first config on the labels alone, with the views that every criterion needs."""
        requested = override_config(self._first_config, run.cell.overrides | {"seed": run.seed})
        config = resolve_config(requested, combine=False)
        # The `user.*` values are already bound in the parts that read them.
        values = {
            key: value
            for key, value in flatten_config(config).items()
            if not matches_any(key, (*_RESET_KEYS, "user.*"))
        }
        values["model.views"] = max(config.model.views, self._min_views)
        if "model.dropout" not in self._varied_keys:
            values["model.dropout"] = config.model.dropout or _DEFAULT_DROPOUT
        if config.train.schedule != "steps" and config.train.steps is None:
            values["train.schedule"] = (
                "growing"  # It has a minimum step count; `alternating` has none.
            )
        if "train.epochs" in self._varied_keys and "train.fewest_steps" not in self._varied_keys:
            values["train.fewest_steps"] = 0
        return unflatten_config(values | _SUPERVISED_VALUES)

    def plan_training(self, config: ConfigDict, is_dry_run: bool = False) -> tuple[RunPlan, Path]:
        """Returns the plan and the workdir of a config from `build_training_config`."""
        plan, workdir = plan_grid_run(config, "quick", self._directory, is_dry_run)
        if not len(plan.dataset.labeled_indices):
            raise UserError("--quick requires labelled images to train on.")
        if not len(_get_scored_indices(plan)):
            raise UserError(
                "--quick requires hidden labels to score by. Set --config.data.num_labels."
            )
        return plan, workdir

    def _train_once(self, config: ConfigDict) -> SharedTraining:
        plan, workdir = self.plan_training(config)
        result = execute_run(plan, workdir, callbacks=self._callbacks)
        return SharedTraining(plan, workdir, result.steps, _measure_fit(plan, workdir))

    def train_to_convergence(self, run: Run) -> SharedTraining:
        """Trains, and repeats at a greater length until the labels are fitted.

        A length that the user set, shortened or varied is not extended.
        """
        config = self.build_training_config(run)
        is_length_fixed = (
            config.train.steps is not None
            or config.train.budget < 1
            or not self._varied_keys.isdisjoint(_LENGTH_KEYS)
        )
        training = self._train_once(config)
        for _ in range(0 if is_length_fixed else _MAX_EXTENSIONS):
            exceeds_limit = training.step_count * _EXTENSION_FACTOR > _MAX_EXTENDED_STEPS
            if training.fit.has_converged or exceeds_limit:
                break
            config.train.budget *= _EXTENSION_FACTOR
            training = self._train_once(config)
        return training

    def score_criterion(self, config: ConfigDict, training: SharedTraining) -> Measurement:
        """Returns the metrics of the criterion of a resolved `config`, which the workdir caches."""
        path = _get_cache_path(training.workdir, config)
        if path.exists():
            stored = read_json(path)
            measurement = Measurement(
                "pool", stored["metrics"], precision_curve=stored["precision_curve"]
            )
        else:
            measurement = self._score_new_criteria(config, training)[path]
        warnings = []
        if not training.fit.has_converged:
            warnings.append(
                f"The networks have not converged after {training.step_count} steps: they do not yet "
                "fit their own training labels, so the ranking may be wrong. Raise train.budget."
            )
        metrics = {**measurement.metrics, "steps": training.step_count}
        return dataclasses.replace(measurement, metrics=metrics, warnings=warnings)

    def _score_new_criteria(
        self, config: ConfigDict, training: SharedTraining
    ) -> dict[Path, Measurement]:
        """Shipped criteria share one pass over the pool. A user's has its own, since it may fail."""
        plan, workdir = training.plan, training.workdir
        configs = [config]
        if isinstance(config.select.criterion, str) and plan.config.model.dropout:
            configs += self._shipped_criterion_configs
        num_classes = len(plan.dataset.classes)
        selections = {
            path: build_selection(other.select, num_classes)
            for other in configs
            if not (path := _get_cache_path(workdir, other)).exists() or other is config
        }
        results = _measure_selections(training, list(selections.values()))
        measurements = dict(zip(selections, results, strict=True))
        for path, measurement in measurements.items():
            if is_primary_host():
                write_json(
                    path,
                    {
                        "version": _CACHE_VERSION,
                        "metrics": measurement.metrics,
                        "precision_curve": measurement.precision_curve,
                    },
                )
        return measurements
