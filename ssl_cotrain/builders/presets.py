"""The hyperparameters that `auto_config` chooses from, by name."""

import dataclasses
import math
from typing import NamedTuple

DEFAULT_PRETRAINED_BACKBONE = "facebook/dinov2-small"
COTRAINING_BACKBONES = f"google/siglip2-base-patch16-224+{DEFAULT_PRETRAINED_BACKBONE}"
PRETRAINED_IMAGE_SIZE = 224
# Images whose shorter side is at most this are trained from scratch.
MAX_SCRATCH_IMAGE_SIZE = 64
MIN_SCRATCH_IMAGE_SIZE = 16

LEARNING_RATES = {"adam": 2e-3, "sgd": 0.03, "muon": 0.03}
FINETUNE_LEARNING_RATE_DIVISOR = 30

# Images are standardized if the class explains less than this fraction of their lighting's variance.
MAX_LIGHTING_DEPENDENCE = 0.4

# With few labels, blur, full-strength distortions and a coarse last feature map keep the color
# network from memorizing the labeled images' backgrounds. With more labels they make it underfit.
MAX_FEW_LABELS_PER_CLASS = 20
COARSE_MAP_CELLS, FINE_MAP_CELLS = 2 * 2, 7 * 7

# Registered images gain nothing from invariance to pose, which would take up the network's capacity.
# Stronger changes of color and larger cutouts take the place of the geometric distortions.
MIN_REGISTERED_SENSITIVITY = 0.8
REGISTERED_STRENGTH, REGISTERED_GEOMETRY = 1.6, 0.3

# A network that trains on propagated labels for longer than about this memorizes their errors.
PROPAGATED_LABEL_STEPS = 400
MIN_PROPAGATED_FRACTION, MAX_PROPAGATED_FRACTION = 0.1, 0.5

SMALL_BATCH_SIZE = 32
LARGE_BATCH_SIZE = 64
MIN_LABELS_FOR_LARGE_BATCH = 1000


class CnnPreset(NamedTuple):
    """The values of the `model` config keys with the same names."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    fold: bool
    hidden: int


# By the geometric mean of the image's sides: no folding below the first, one more stage above the second.
MIN_SIDE_FOR_FOLDING = 24
MAX_SIDE_FOR_THREE_STAGES = 48

TINY_IMAGE_CNN = CnnPreset((16, 32), (0, 1), fold=False, hidden=128)
GRAYSCALE_CNN = CnnPreset((16, 32, 64), (0, 0, 0), fold=True, hidden=128)
FOUR_STAGE_GRAYSCALE_CNN = CnnPreset((16, 32, 64, 128), (0, 0, 0, 0), fold=True, hidden=128)
COLOR_CNN = CnnPreset((24, 48, 96), (0, 0, 1), fold=True, hidden=256)
FOUR_STAGE_COLOR_CNN = CnnPreset((24, 48, 96, 128), (0, 0, 0, 1), fold=True, hidden=256)
LARGE_CNN = CnnPreset((128, 256, 512), (2, 2, 2), fold=True, hidden=0)
FOUR_STAGE_LARGE_CNN = CnnPreset((64, 128, 256, 512), (0, 2, 2, 2), fold=True, hidden=0)

BANK_CNN_SIZES = {"model.widths": (16, 32), "model.hidden": 128}
WIDE_RESNET_SIZES = {"model.widths": (32, 64, 128)}
PERCEPTRON_SIZES = {"model.hidden": 256}

MIN_STEPS = 1_500
MAX_STEPS_ON_IMAGES = 50_000
MAX_STEPS_ON_VECTORS = 2_000
SUPERVISED_STEPS_PER_SQRT_LABEL = 150


@dataclasses.dataclass(frozen=True)
class ScalePreset:
    """How a run that learns from the pool is sized.

    Attributes:
        scale: The value of `train.scale`.
        unlabeled_batch_size: Pool images in a step.
        student_augmentation: The value of `augment.student`.
        augmentation_strength: The value of `augment.strength`.
        steps_per_sqrt_example: The step count divided by the square root of the example count.
    """

    scale: str
    unlabeled_batch_size: int
    student_augmentation: str
    augmentation_strength: float
    steps_per_sqrt_example: int


SMALL_SCALE = ScalePreset("small", 96, "distort", 1.0, steps_per_sqrt_example=20)
# The color network is larger and improves for longer.
SMALL_COLOR_SCALE = ScalePreset("small", 96, "distort", 0.6, steps_per_sqrt_example=36)
LARGE_SCALE = ScalePreset("large", 448, "randaugment", 1.0, steps_per_sqrt_example=150)


def compute_step_count(steps_per_sqrt_example: int, num_examples: int, max_steps: int) -> int:
    """Returns a step count proportional to `sqrt(num_examples)`, in `[MIN_STEPS, max_steps]`."""
    step_count = round(steps_per_sqrt_example * math.sqrt(num_examples))
    return min(max(step_count, MIN_STEPS), max_steps)
