"""A method is a frozen record of parts. The loop has no branch for any particular method."""

import dataclasses
import math
from typing import Literal

from ssl_cotrain.algorithms.alignment import DistributionAlignment
from ssl_cotrain.algorithms.augmentations import Augmentation
from ssl_cotrain.algorithms.criteria import Criterion
from ssl_cotrain.algorithms.gates import Gate
from ssl_cotrain.algorithms.losses import LossTerm
from ssl_cotrain.algorithms.optimizers import Optimizer
from ssl_cotrain.algorithms.pretext_tasks import TargetRule, keep_targets
from ssl_cotrain.algorithms.schedules import Schedule
from ssl_cotrain.algorithms.sharing import Sharing
from ssl_cotrain.models.classifier import Classifier

ExampleSource = Literal["labels", "propagated", "accepted"]


@dataclasses.dataclass(frozen=True)
class Phase:
    """Consecutive steps that sample from one set of examples with targets.

    Attributes:
        sources: The origins of those examples.
        min_steps: The step count, unless `epochs` gives a higher one.
        epochs: The number of passes over the examples, whose count may change between rounds.
        balanced: Whether each class is sampled equally often.
        excludes_calibration_set: Whether the labels held out for calibration are left out.
    """

    sources: tuple[ExampleSource, ...]
    min_steps: int = 0
    epochs: float = 0.0
    balanced: bool = False
    excludes_calibration_set: bool = False

    def count_steps(self, example_count: int, batch_size: int) -> int:
        """Returns the phase's step count, which is 0 if there are no examples."""
        if not example_count:
            return 0
        return max(math.ceil(self.epochs * example_count / batch_size), self.min_steps)


@dataclasses.dataclass(frozen=True)
class Selection:
    """How pseudo-labels are selected, from the whole pool or from one batch."""

    criterion: Criterion
    gate: Gate
    sharing: Sharing


@dataclasses.dataclass(frozen=True)
class StepSpec:
    """The static arguments of a train step. Runs with equal specs share the compiled step.

    Attributes:
        views: The networks.
        terms: The loss terms. Their weights arrive with each batch.
        optimizer: Each view has its own state of it.
        batch_size: The number of examples with targets in a step, over all devices.
        unlabeled_batch_size: The number of pool examples in a step, over all devices.
        selection: Pseudo-labels those pool examples; None if there are none.
        labeled_augmentation: For the examples with targets.
        teacher_augmentation: For the pool examples that the teacher sees.
        student_augmentation: For the pool examples that the student sees.
        target_rule: Gives the inputs and targets to train on. A pretext task replaces both.
        noise_std: The standard deviation of the Gaussian noise in the student's layers.
        ema_decay: The decay of the EMA of the weights, which is the final model. 0 for no EMA.
        use_ema_teacher: Whether the teacher has the EMA weights instead of the student's.
        alignment: Corrects the teacher's probabilities by their running class marginal.
        steps_per_dispatch: The number of steps in one call of the compiled function.
    """

    views: tuple[Classifier, ...]
    terms: tuple[LossTerm, ...]
    optimizer: Optimizer
    batch_size: int
    unlabeled_batch_size: int = 0
    selection: Selection | None = None
    labeled_augmentation: Augmentation | None = None
    teacher_augmentation: Augmentation | None = None
    student_augmentation: Augmentation | None = None
    target_rule: TargetRule = keep_targets
    noise_std: float = 0.0
    ema_decay: float = 0.0
    use_ema_teacher: bool = False
    alignment: DistributionAlignment = dataclasses.field(default_factory=DistributionAlignment)
    steps_per_dispatch: int = 1

    @property
    def num_classes(self) -> int:
        return self.views[0].num_classes


@dataclasses.dataclass(frozen=True)
class Method:
    """A whole run.

    Attributes:
        step: The train step.
        rounds: The phases of each round. A round ends by scoring the pool.
        learning_rate: A function of the progress through a learning-rate cycle.
        term_weights: For each loss term, its name and its weight as a function of progress.
        selection: Pseudo-labels the pool after each round; None skips that.
        keep_accepted: Whether an accepted label is permanent. The run ends once all are accepted.
        restart: Whether each round starts from new weights.
        cycle_per_round: Whether a learning-rate cycle spans one round instead of the run.
    """

    step: StepSpec
    rounds: tuple[tuple[Phase, ...], ...]
    learning_rate: Schedule
    term_weights: dict[str, Schedule]
    selection: Selection | None = None
    keep_accepted: bool = False
    restart: bool = False
    cycle_per_round: bool = False

    @property
    def learns_from_table(self) -> bool:
        """Whether any phase trains on the pseudo-labels that an earlier round accepted."""
        return any("accepted" in phase.sources for phases in self.rounds for phase in phases)
