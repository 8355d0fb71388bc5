"""Every config key: its base value, its meaning and the values that it may take."""

import re

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.configuration.setting import NO_MINIMUM, POSITIVE, DefaultThreshold, Setting
from ssl_cotrain.errors import make_unknown_name_error

USER_SECTION = "user"


def _define_choice(description: str, *choices: str, allows_objects: bool = False) -> Setting:
    return Setting(choices[0], description, choices=choices, allows_objects=allows_objects)


def _define_adaptive(value_type: type, description: str, **options: ConfigValue) -> Setting:
    return Setting(None, description, value_type=value_type, is_adaptive=True, **options)


# fmt: off
SETTINGS = {
    "seed": Setting(0, "Seeds the data split and the training", maximum=2**31 - 1),
    "base": Setting("", "The shipped config that this one derives from. `get_config` sets it"),

    "data.source": Setting("digits", "`digits`, `tfds:NAME`, an array file or a directory"),
    "data.labels": Setting("", "A table of files and labels, or a tuple of tables", allows_sequence=True),
    "data.classes": Setting((), "The complete list of classes, each as `name` or `name: description`, or the path of a `.txt` file with one to a line", item_type=str),
    "data.test": Setting("", "A test set, in place of the source's own"),
    "data.num_labels": _define_adaptive(int, "Training labels to keep; the rest are hidden. 0 keeps all, as does the default, except that it keeps 50 of `digits`"),
    "data.paper_labels": Setting(0, "A paper's label count. If `data.num_labels` equals it, data that has unlabelled images keeps all its labels"),
    "data.limit": Setting(0, "Use only this many of a fully labelled source's first training images; 0 for all"),
    "data.balanced": Setting(True, "Draw the labels equally from each class. Otherwise at random, but at least one of each"),
    "data.validation": Setting(0, "Training images to hold out with their labels"),
    "data.pool_imbalance": Setting(1.0, "Drop pool images until the largest class is this many times the smallest", minimum=1),
    "data.labelled_classes": Setting(0, "Give labels to, and test on, only this many of the first classes; 0 for all"),
    "data.label_noise": Setting(0.0, "The fraction of the drawn labels that is replaced by another class", maximum=1),
    "data.image_size": _define_adaptive(int, "The longer side of an image as the network sees it", minimum=1, maximum=2048),

    "model.backbone": Setting("auto", "`auto`, `cnn`, `bank_cnn`, `wide_resnet`, `resnet50`, a Flax module, or a pretrained model's Hugging Face name or directory. `A+B` concatenates two frozen ones. A tuple gives each view its own", value_type=object, allows_objects=True, allows_sequence=True),
    "model.scratch": _define_choice("What `auto` trains where the shorter side is at most 64 pixels", "cnn", "bank_cnn", "wide_resnet", "resnet50"),
    "model.finetune": Setting(False, "Train a pretrained backbone; otherwise its features are computed once"),
    "model.use_class_names": Setting(True, "Whether a vision-language backbone's text tower supplies a prior from the class names"),
    "model.widths": _define_adaptive(tuple, "The channel count of each stage of `cnn`, `bank_cnn` or `wide_resnet`", minimum=1, item_type=int),
    "model.depths": _define_adaptive(tuple, "The number of residual convolutions in each stage of `cnn`", item_type=int),
    "model.fold": _define_adaptive(bool, "Whether `cnn` starts with a 2×2 space-to-depth in place of pooling"),
    "model.standardize": _define_adaptive(bool, "Whether `cnn` standardises each image to zero mean and unit variance. By default it does on colour images, unless the labels show that brightness or contrast depends on the class", value_if_absent=False),
    "model.whiten": _define_adaptive(bool, "Whether `cnn` decorrelates and standardises the folded 2×2 patches before its first convolution. By default it does on colour images", value_if_absent=False),
    "model.hidden": _define_adaptive(int, "The width of the dense layer before the head; 0 for none"),
    "model.max_cells": _define_adaptive(int, "`cnn` max-pools its last feature map to at most this many cells before that dense layer", minimum=1, value_if_absent=49),
    "model.dropout": Setting(0.0, "The dropout rate before the last layer", maximum=0.99),
    "model.noise": Setting(0.0, "The standard deviation of Gaussian noise on the standardised input and on every batch-normalised activation, in training"),
    "model.views": Setting(1, "The number of networks trained together; more if the criterion requires more", minimum=1, maximum=32),
    "model.precision": _define_choice("The backbone's compute dtype; `auto` is bfloat16 on an accelerator", "auto", "float32", "bfloat16"),

    "pretext.tasks": Setting((), "Self-supervised pretext tasks, whose networks' features the views take in turn", choices=("filter", "rotation"), item_type=str, allows_objects=True),
    "pretext.features": _define_choice("The pretext network's layer that a view reads: a dense layer of 64 units, or the flattened last feature map", "hidden", "flattened"),
    "pretext.joint_tasks": Setting((), "Pretext tasks whose networks are part of the views and train with them, under `loss.pretext`", choices=("filter", "rotation"), item_type=str, allows_objects=True),
    "pretext.epochs": Setting(10.0, "Epochs of each pretext task over all training images", minimum=POSITIVE),

    "augment.labelled": _define_choice("The augmentation of images with a target", "none", "weak", "distort", "randaugment", allows_objects=True),
    "augment.teacher": _define_choice("The augmentation of the pool images that the teacher pseudo-labels", "weak", "none", "distort", "randaugment", allows_objects=True),
    "augment.student": _define_choice("The augmentation of the pool images that the student trains on. `auto` is `distort`, or `randaugment` at the large `train.scale`", "auto", "none", "weak", "distort", "randaugment", allows_objects=True),
    "augment.weak_shift": Setting(0.06, "The largest shift of `weak`, as a fraction of each side", maximum=0.5),
    "augment.strength": _define_adaptive(float, "Scales `distort`: by default 1, or 0.6 where the small scale trains on a pool of colour images with more than 20 labels a class; and 1.6 times that where the images hardly vary in pose", maximum=2.5),
    "augment.geometry": _define_adaptive(float, "Also scales the shift, rotation, shear and stretch of `distort`: by default 1, or 0.3 where the images hardly vary in pose", maximum=2, value_if_absent=1.0),
    "augment.interpolation": _define_adaptive(str, "How augmentations resample: by default `nearest` for `cnn` on colour images with more than 20 labels a class, and otherwise `bilinear`", choices=("bilinear", "nearest"), value_if_absent="bilinear"),
    "augment.flip": _define_adaptive(bool, "Whether augmentations flip images horizontally. The default tests whether each class is invariant to that"),

    "train.budget": Setting(1.0, "Scales the length of the whole run; 0.02 is a smoke test", minimum=POSITIVE),
    "train.scale": _define_choice("The preset for the network, batch sizes and step count. `auto` is `large` for `cnn` on colour images on an accelerator", "auto", "small", "large"),
    "train.solver": _define_choice("How a round updates the model: by gradient steps, or by co-training in closed form. `auto` is `cotraining` on frozen features and ready-made vectors", "gradient", "cotraining", "auto"),
    "train.schedule": _define_choice("`steps`: a number of steps, cut into rounds. `growing`: each round is `train.epochs` over the labels and the accepted images. `alternating`: `train.epochs` on the labels, then in each round an epoch on the accepted images and one on the labels", "steps", "growing", "alternating"),
    "train.rounds": Setting(10, "The number of rounds; each ends by scoring the pool", minimum=1, maximum=100_000),
    "train.steps": _define_adaptive(int, "The step count of the `steps` schedule", minimum=1),
    "train.epochs": Setting(50.0, "See `train.schedule`", minimum=POSITIVE),
    "train.fewest_steps": Setting(300, "The minimum step count of a `growing` round, whose epochs over a few dozen labels are too short"),
    "train.batch": _define_adaptive(int, "The labelled batch size over all devices: by default 32, or 64 from 1,000 labels up", minimum=1, maximum=2**16),
    "train.pool_batch": _define_adaptive(int, "The unlabelled batch size over all devices: by default 0, unless a shipped loss term reads pool images", maximum=2**16),
    "train.balanced": Setting(False, "Sample images with a target equally from each class"),
    "train.optimizer": _define_choice("The optimiser; `sgd` has Nesterov momentum", "adam", "sgd", "muon", allows_objects=True),
    "train.learning_rate": _define_adaptive(float, "The peak learning rate. The default suits the optimiser and the backbone", minimum=POSITIVE),
    "train.decay": _define_choice("The learning-rate schedule", "cosine", "constant", "trapezoid", "fixmatch", allows_objects=True),
    "train.cycle_per_round": Setting(False, "Run `train.decay` from its start in every round"),
    "train.weight_decay": Setting(0.0, "Weight decay, on kernels only"),
    "train.average": Setting(0.0, "The EMA decay of the weights that become the model; 0 for no EMA", maximum=0.999999),
    "train.restart": Setting(False, "Reinitialise the weights at the start of each round"),
    "train.fused_steps": _define_adaptive(int, "Steps per dispatch: by default 1 for images on a CPU, else 16", minimum=1, maximum=1024),

    "cotraining.iterations": Setting(1, "Expectation-maximisation iterations in each round; 0 uses the priors alone", maximum=1000),
    "cotraining.max_examples": Setting(8192, "The maximum number of pool images that the model is fitted to", minimum=16),
    "cotraining.unaccepted_weight": Setting(1.0, "The weight of the soft label of an image that the criterion rejects", maximum=1),

    "guesses.share": Setting(0.0, "Run label propagation before training, and train on this fraction of each class's propagated labels, by margin; 0 for none", maximum=1),
    "guesses.until": _define_adaptive(float, "The fraction of the rounds that train on propagated labels: by default 1 on vectors, and on pixels about 400 steps, from 0.1 to 0.5", maximum=1),
    "guesses.images": Setting(12_000, "The maximum number of pool images in label propagation", minimum=1, maximum=100_000),

    "select.criterion": Setting("softmax_threshold", "A shipped criterion's name, a `Criterion` or a score function", value_type=object, allows_objects=True),
    "select.threshold": Setting(DefaultThreshold(0.95), "The score to exceed, for a criterion with no gate of its own", minimum=NO_MINIMUM, value_type=float),
    "select.class_thresholds": Setting((), "One threshold for each class, in place of `select.threshold`", minimum=NO_MINIMUM, item_type=float),
    "select.final_threshold": Setting(None, "The threshold at the end of the run, reached linearly; `None` keeps it constant", minimum=NO_MINIMUM, value_type=float),
    "select.top_share": Setting(0.0, "Accept this fraction of the images, by score, in place of any other gate", maximum=1),
    "select.passes": Setting(0, "MC-dropout passes, for a criterion that makes them; 0 for its own number", maximum=10_000),
    "select.sharing": _define_choice("Whose pseudo-labels a view trains on", "own", "others", "agreed", allows_objects=True),
    "select.reject_strays": Setting(False, "Out-of-distribution rejection: accept no image that is unlike every class"),
    "select.keep": Setting(False, "An accepted pseudo-label is permanent"),
    "select.averaged_teacher": Setting(False, "The EMA weights, not the student's, pseudo-label a step's pool images"),
    "select.alignment": Setting(0.0, "Distribution alignment: the teacher's probabilities are divided by the running class marginal to this power", maximum=4),
    "select.balanced_alignment": Setting(0.0, "Replaces that power, and equalises the teacher's class counts, where label propagation finds overlapping classes of about equal size; 0 never does", maximum=4),
    "select.alignment_uncertainty": Setting(0.0, "Either power falls quadratically as the teacher's uncertainty, 1 − its mean top probability, falls below this; 0 keeps it constant", maximum=1),
    "select.scale_momentum": Setting(False, "Scale the momentum of the `freematch` and `softmatch` statistics to the run's length; otherwise it is 0.999"),

    "loss.cross_entropy": Setting(1.0, "The weight of the supervised cross-entropy"),
    "loss.entropy": Setting(0.0, "λ at the start: the loss is cross-entropy − λ·entropy", minimum=NO_MINIMUM),
    "loss.final_entropy": Setting(None, "λ at the end; `None` keeps it constant", minimum=NO_MINIMUM, value_type=float),
    "loss.entropy_power": Setting(1.0, "λ's distance from its final value shrinks as (1 − progress) to this power", minimum=POSITIVE),
    "loss.entropy_by_view": Setting((), "Multiplies λ for each view in turn", minimum=NO_MINIMUM, item_type=float),
    "loss.beta": Setting(0.0, "β, the weight of DSSCo-Training's view difference"),
    "loss.pseudo_label": Setting(0.0, "The weight of the cross-entropy on a step's accepted pool images"),
    "loss.soft_label": Setting(0.0, "The weight of that cross-entropy against the teacher's sharpened probabilities"),
    "loss.consistency": Setting(0.0, "The weight of the squared distance from the teacher's probabilities"),
    "loss.fairness": Setting(0.0, "The weight of FreeMatch's fairness term"),
    "loss.negative": Setting(0.0, "The weight of UPS's negative learning"),
    "loss.agreement": Setting(0.0, "The weight of Deep Co-Training's agreement term"),
    "loss.adversarial": Setting(0.0, "The weight of Deep Co-Training's adversarial term"),
    "loss.temporal_ensembling": Setting(0.0, "The weight of the squared distance from each image's EMA of past predictions"),
    "loss.ladder": Setting(0.0, "The weight of the Γ-model's denoising cost"),
    "loss.gan": Setting(0.0, "The weight of Improved GAN's unsupervised and feature-matching terms"),
    "loss.vat": Setting(0.0, "The weight of virtual adversarial training's KL divergence"),
    "loss.vat_radius": Setting(0.25, "The root mean square of its perturbation, in standard deviations of the inputs", minimum=POSITIVE),
    "loss.mixmatch": Setting(0.0, "λ_U of MixMatch, which also applies MixUp to the supervised cross-entropy"),
    "loss.co_teaching": Setting(0.0, "The weight of the cross-entropy on the small-loss examples that the other view selects"),
    "loss.forget_rate": Setting(None, "The fraction of a batch that it drops; `None` is `data.label_noise`, or 0.2 if that is 0", maximum=0.99, value_type=float),
    "loss.pretext": Setting(0.0, "The weight of the cross-entropy of `pretext.joint_tasks`"),
    "loss.ramp": Setting(0.0, "The fraction of the run over which the weights of terms on pool images rise from 0", maximum=1),
    "loss.ramp_shape": _define_choice("The shape of that ramp", "linear", "gaussian", allows_objects=True),
    "loss.extra": Setting((), "Your own loss terms, as a tuple, or as a dictionary that names their columns", item_type=object, allows_objects=True, allows_mapping=True),

    "predict.view": Setting(None, "The index of the view that predicts; `None` averages all views", value_type=int),
    "predict.passes": Setting(0, "MC-dropout passes to average when predicting; 0 for no dropout", maximum=10_000),
    "predict.flip": _define_adaptive(bool, "Average the predictions for an image and its horizontal flip; by default where a network is trained from scratch with `augment.flip`", value_if_absent=False),
    "predict.calibrate": Setting(False, "Calibrate `confidence`, and with it the final `accepted`"),
    "predict.review": Setting(100, "Rows in `review.csv`; more if each class needs it", minimum=1),
    "predict.suggestions": Setting(30, "Rows in `suggestions.csv`", minimum=1, maximum=2000),
}
# fmt: on

_USER_SETTING = Setting(None, "A value for a user's own parts", value_type=object)


def is_user_key(key: str) -> bool:
    """Returns whether the key has the form `user.NAME`."""
    return bool(re.fullmatch(rf"{USER_SECTION}\.\w+", key))


def get_setting(key: str) -> Setting:
    """Returns the description of a dotted key, or raises a `UserError` with the nearest key."""
    if is_user_key(key):
        return _USER_SETTING
    if key not in SETTINGS:
        # A correct name in the wrong section is nearer than any misspelling.
        name = key.rpartition(".")[-1]
        same_name = [other for other in SETTINGS if other.rpartition(".")[-1] == name]
        raise make_unknown_name_error("config key", key, same_name or SETTINGS)
    return SETTINGS[key]


def validate_value(key: str, value: ConfigValue) -> ConfigValue:
    """Returns `value` converted to the type of the dotted `key`, or raises a `UserError`."""
    return get_setting(key).validate_value(key, value)
