"""The stages from a planned run to a trained model: encode, train, calibrate, select."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.algorithms.subsampling import subsample
from ssl_cotrain.builders.method_builder import (
    build_criterion,
    get_steps_per_dispatch,
)
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.data.dataset import UNKNOWN_LABEL
from ssl_cotrain.evaluation.calibration import Calibration, CalibrationExamples, calibrate_model
from ssl_cotrain.evaluation.ood_detection import OOD_THRESHOLD
from ssl_cotrain.features.pretext_training import train_pretext_models
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.pipeline.callbacks import Callback, RoundInfo, run_callbacks
from ssl_cotrain.pipeline.pool_ood import PoolOod, start_ood_detection
from ssl_cotrain.pipeline.round_metrics import (
    HELD_OUT_SPLITS,
    RoundPredictions,
    RoundRow,
    format_status,
    get_true_labels,
    measure_round,
    start_row,
)
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.pipeline.runtime import release_compiled_programs
from ssl_cotrain.pipeline.trained_model import Model, get_final_threshold
from ssl_cotrain.pipeline.trainer_setup import TrainerSetup, build_untrained_model, set_up_trainer
from ssl_cotrain.reporting.tensorboard import write_events
from ssl_cotrain.storage.workdir import CHECKPOINT_FILE
from ssl_cotrain.training.inference import ScoredPredictions, predict_and_score
from ssl_cotrain.training.pseudo_labeling import MONITORED_EXAMPLE_COUNT, SelectionResult
from ssl_cotrain.training.sharding import is_primary_host
from ssl_cotrain.training.state import UNLABELED, TrainingData
from ssl_cotrain.training.trainer import (
    History,
    Progress,
    RoundEnd,
    TrainerState,
    run_rounds,
)

_UNREACHABLE_CONFIDENCE = 2.0


@dataclasses.dataclass(frozen=True)
class EncodedRun:
    """A run whose images are encoded, with the trainer that will fit them.

    Attributes:
        plan: The config and the data.
        model: Its encoder is complete; it has no variables yet.
        held_out_inputs: The encoded `test` and `validation` images, where they exist.
        setup: The trainer and its data.
        workdir: Receives TensorBoard events after each round.
        callbacks: Called after each round.
    """

    plan: RunPlan
    model: Model
    held_out_inputs: dict[str, Inputs]
    setup: TrainerSetup
    workdir: Path | None = None
    callbacks: Sequence[Callback] = ()


class TrainingOutput(NamedTuple):
    """A trained model, and all that was measured on the way.

    Attributes:
        model: The final model.
        data: What it was trained on.
        selection: Its predictions and accepted labels on the whole pool.
        ood_scores: `[pool_size]` in [0, 1]; higher is less like any class.
        first_round: `[pool_size]`, the round that first accepted each pool image, or -1.
        held_out_predictions: Its predictions on `test` and `validation`, where they exist.
        rounds: The rows of `rounds.csv`.
        calibrated_on: What the confidence was fitted to, if anything.
        previous_seconds: The time that earlier processes spent on the run.
        resumed_from_step: 0 if this process started the run.
    """

    model: Model
    data: TrainingData
    selection: SelectionResult
    ood_scores: np.ndarray
    first_round: np.ndarray
    held_out_predictions: dict[str, ScoredPredictions]
    rounds: list[RoundRow]
    calibrated_on: str | None
    previous_seconds: float
    resumed_from_step: int


def train_model(
    plan: RunPlan,
    workdir: Path | None = None,
    start_time: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainingOutput:
    """Runs or resumes a planned run.

    Args:
        plan: From `plan_run`.
        workdir: Holds the checkpoints. Without one, nothing but the cache is written.
        start_time: When this process's work on the run began, by `time.monotonic`.
        callbacks: Called after each round.

    Returns:
        The model and its pseudo-labels.
    """
    release_compiled_programs()
    run = encode_run(plan, workdir, callbacks)
    with start_ood_detection(
        run.setup, seed=plan.config.seed, view_columns=run.model.encoder.view_columns
    ) as wait_for_ood:
        progress = run_rounds(
            run.setup.trainer,
            checkpoint_path=workdir and workdir / CHECKPOINT_FILE,
            description="Training",
            end_round=functools.partial(end_round, run, wait_for_ood),
            start_time=start_time,
        )
        calibration = calibrate_confidence(run, progress)
        return select_final_labels(run, wait_for_ood(), progress, calibration)


def encode_run(
    plan: RunPlan, workdir: Path | None = None, callbacks: Sequence[Callback] = ()
) -> EncodedRun:
    """Trains any pretext networks, encodes every image, and builds the trainer."""
    config, dataset = plan.config, plan.dataset
    model = build_untrained_model(plan)
    pretext = plan.encoder.pretext or train_pretext_models(
        dataset.train,
        dataset.train_indices,
        workdir,
        tasks=config.pretext.tasks,
        epochs=config.pretext.epochs * config.train.budget,
        seed=config.seed,
        steps_per_dispatch=get_steps_per_dispatch(config, on_vectors=False),
        feature_layer=config.pretext.features,
    )
    encoder = dataclasses.replace(plan.encoder, pretext=pretext)
    held_out_inputs = {
        split: encoder.encode(images.values, images.digests)
        for split in HELD_OUT_SPLITS
        if (images := getattr(dataset, split))
    }
    labels = dataset.encode_labels(dataset.train.class_names[dataset.labeled_indices])
    data = TrainingData(
        encoder.encode(dataset.train.values, dataset.train.digests),
        LabeledSet(dataset.labeled_indices, labels),
        dataset.pool_indices,
    )
    model = dataclasses.replace(model, encoder=encoder)
    return EncodedRun(plan, model, held_out_inputs, set_up_trainer(plan, data), workdir, callbacks)


def _predict_round(
    run: EncodedRun, state: TrainerState, temperature: float = 1.0
) -> tuple[TrainerState, RoundPredictions]:
    predictor, variables = run.model.predictor, run.setup.trainer.get_variables(state)
    state, selection = run.setup.trainer.select_pseudo_labels(state, predictor, temperature)
    rows = {split: np.arange(len(inputs.main)) for split, inputs in run.held_out_inputs.items()}
    if "test" in rows and len(selection.pool_positions) < len(run.setup.data.pool_indices):
        # A round that monitors a sample of the pool would spend most of its time on the test set.
        rows["test"] = subsample(rows["test"], MONITORED_EXAMPLE_COUNT, seed=0)
    held_out = {
        split: predict_and_score(predictor, variables, inputs, rows[split], temperature=temperature)
        for split, inputs in run.held_out_inputs.items()
    }
    return state, RoundPredictions(selection, held_out, rows)


def _reject_ood(predictions: RoundPredictions, ood_scores: np.ndarray) -> RoundPredictions:
    """Withdraws the reported acceptance of out-of-distribution images."""
    selection = predictions.selection
    is_ood = ood_scores[selection.pool_positions] > OOD_THRESHOLD
    accepted_labels = np.where(is_ood, UNLABELED, selection.accepted_labels)
    selection = selection._replace(accepted_labels=accepted_labels, is_ood=is_ood)
    return predictions._replace(selection=selection)


def _complete_row(
    run: EncodedRun, state: TrainerState, predictions: RoundPredictions, row: RoundRow
) -> RoundRow:
    """Adds the round's metrics to `row`, and the columns that the callbacks return."""
    config, dataset = run.plan.config, run.plan.dataset
    row = row | measure_round(dataset, predictions, config.model.views)
    if not run.callbacks:
        return row
    scored = predictions.selection.predictions
    if len(scored.labels) < len(dataset.pool_indices):  # The round itself scored only a sample.
        scored = predict_and_score(
            run.model.predictor,
            run.setup.trainer.get_variables(state),
            run.setup.data.inputs,
            dataset.pool_indices,
            (build_criterion(config.select),),
            seed=config.seed,
            round_index=state.round,
            labeled_set=run.setup.data.labeled,
        )
    info = RoundInfo(
        round=state.round,
        metrics=row,
        ids=dataset.train.ids[dataset.pool_indices],
        predictions=np.array(dataset.classes)[scored.labels],
        confidence=scored.confidence.copy(),
        scores=np.array(scored.get_scored(0).scores),
        config=override_config(config),
        workdir=run.workdir,
    )
    return row | run_callbacks(run.callbacks, info) if is_primary_host() else row


def end_round(
    run: EncodedRun, wait_for_ood: Callable[[], PoolOod], state: TrainerState, history: History
) -> RoundEnd:
    """Selects pseudo-labels and measures a round. The last round is selected after calibration.

    Args:
        run: The run.
        wait_for_ood: Returns the pool's out-of-distribution scores.
        state: After the round's training.
        history: The rows so far under `rounds`, and any `temperature` and `calibrated_on`.

    Returns:
        The state with the new pseudo-labels, and the history with the round's row.
    """
    trainer = run.setup.trainer
    if state.round == run.setup.calibration_round:
        data = run.setup.data
        held_out = CalibrationExamples(data.inputs, data.calibration_set, "withheld labels")
        variables = trainer.get_variables(state)
        temperature, source = calibrate_model(run.model.predictor, variables, data, held_out)
        history = {**history, "temperature": temperature, "calibrated_on": source}
    row = start_row(state.round, trainer.get_step(state), trainer.get_mean_losses(state))
    if not trainer.is_last_round(state):
        state, predictions = _predict_round(run, state)
        if run.plan.config.select.reject_strays:
            predictions = _reject_ood(predictions, wait_for_ood().scores)
        row = _complete_row(run, state, predictions, row)
        if run.workdir and is_primary_host():
            write_events(run.workdir, [*history.get("rounds", []), row])
    rounds = [*history.get("rounds", []), row]
    return RoundEnd(state, {**history, "rounds": rounds}, format_status(row))


def calibrate_confidence(run: EncodedRun, progress: Progress) -> Calibration:
    """Fits the temperature to the best evidence that the run has, if `predict.calibrate` is set."""
    setup, history = run.setup, progress.history
    if "temperature" in history:  # Fitted in the last round that withheld labels.
        return Calibration(history["temperature"], history["calibrated_on"])
    if not run.plan.config.predict.calibrate:
        return Calibration(source=setup.calibrated_on)
    held_out = None
    if inputs := run.held_out_inputs.get("validation"):
        labels = get_true_labels(run.plan.dataset, "validation")
        labeled = LabeledSet(np.arange(len(labels)), labels)
        held_out = CalibrationExamples(inputs, labeled, "validation images")
    variables = setup.trainer.get_variables(progress.state)
    temperature, source = calibrate_model(
        run.model.predictor, variables, setup.data, held_out, setup.expected_accuracy
    )
    return Calibration(temperature, source or setup.calibrated_on)


def _choose_acceptance_threshold(config: ConfigDict, selection: SelectionResult) -> float:
    """Returns the confidence from which `predict` accepts a new image.

    Most criteria need the whole pool, a state or a user's code. For those it is the confidence at
    which as many pool images would be accepted as the criterion accepts.
    """
    select = config.select
    is_plain_threshold = (
        select.criterion == "softmax_threshold"
        and config.model.views == 1
        and not (select.top_share or select.class_thresholds or select.keep)
    )
    confidence = selection.predictions.confidence
    if is_plain_threshold or not len(confidence):
        return get_final_threshold(config)
    num_accepted = int((selection.accepted_labels == selection.predictions.labels).sum())
    return float(np.sort(confidence)[-num_accepted]) if num_accepted else _UNREACHABLE_CONFIDENCE


def select_final_labels(
    run: EncodedRun, ood: PoolOod, progress: Progress, calibration: Calibration
) -> TrainingOutput:
    """Labels the whole pool with the final model.

    Args:
        run: The run.
        ood: The out-of-distribution detector, and its scores of the pool.
        progress: After the last round.
        calibration: Scales the confidence by which labels are accepted.

    Returns:
        The model, its pseudo-labels, and the rounds' rows with the last one completed.
    """
    config = run.plan.config
    *previous_rows, last_row = progress.history["rounds"]
    state = run.setup.trainer.set_round(progress.state, last_row["round"])
    state, predictions = _predict_round(run, state, calibration.temperature)
    threshold = _choose_acceptance_threshold(config, predictions.selection)
    if config.select.reject_strays:
        predictions = _reject_ood(predictions, ood.scores)
    last_row = _complete_row(run, state, predictions, last_row)
    model = dataclasses.replace(
        run.model,
        variables=run.setup.trainer.get_variables(state),
        temperature=calibration.temperature,
        acceptance_threshold=threshold,
        ood_detector=ood.detector,
    )
    return TrainingOutput(
        model,
        run.setup.data,
        predictions.selection,
        ood.scores,
        state.table.first_round,
        predictions.held_out,
        [*previous_rows, last_row],
        calibration.source,
        progress.previous_seconds,
        progress.resumed_from_step,
    )


class EvaluatedSplit(NamedTuple):
    """The final model's predictions for the images of a split whose true class is known."""

    labels: np.ndarray
    confidence: np.ndarray
    true_labels: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        return self.labels == self.true_labels


def evaluate_splits(plan: RunPlan, output: TrainingOutput) -> dict[str, EvaluatedSplit]:
    """Returns those of `test`, `validation` and `pool` that have true labels, in that order."""
    splits = {}
    for split, scored in (
        output.held_out_predictions | {"pool": output.selection.predictions}
    ).items():
        true_labels = get_true_labels(plan.dataset, split)
        if (is_known := true_labels != UNKNOWN_LABEL).any():
            splits[split] = EvaluatedSplit(
                scored.labels[is_known], scored.confidence[is_known], true_labels[is_known]
            )
    return splits
