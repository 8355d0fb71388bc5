"""Measures `default` on frozen features: error, confidence, OOD detection, an ablation and scale.

    python benchmarks/photos.py accuracy DATA... [--labels 2 5] [--imbalance 20] [--draws 8]
    python benchmarks/photos.py ablation DATA... [--labels 2]
    python benchmarks/photos.py ood DATA DATA...
    python benchmarks/photos.py speed PHOTOS
    python benchmarks/photos.py scale [--vectors 20000 --classes 1000]

DATA is a directory of photos, all in class subdirectories. It may also be an .npz file of their
precomputed features, with the arrays `siglip2`, `dinov2`, `labels` and `class_names`.
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import make_config, measure_command, print_result
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.semi_supervised import SelfTrainingClassifier

from ssl_cotrain.algorithms.descriptors import compute_descriptors
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.builders import cotraining_builder, presets
from ssl_cotrain.configuration.loader import get_config
from ssl_cotrain.evaluation import ood_detection
from ssl_cotrain.evaluation.calibration import estimate_accuracy
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.trained_model import build_encoder
from ssl_cotrain.training.inference import Predictor
from ssl_cotrain.training.state import UNLABELED, TrainingData
from ssl_cotrain.training.trainer import RoundEnd, run_rounds

OOD_FRACTION = 0.05
MIN_PRECISION = 0.9
MIN_CLASS_SIZE = 5  # Of the smallest class of an imbalanced set.


class Features(NamedTuple):
    name: str
    views: tuple[np.ndarray, ...]
    labels: np.ndarray  # UNLABELED for an image of no class.
    text_embeddings: np.ndarray | None

    def take(self, indices):
        views = tuple(view[indices] for view in self.views)
        return self._replace(views=views, labels=self.labels[indices])


@functools.cache
def load_default_encoder():
    overrides = {"model.backbone": presets.COTRAINING_BACKBONES, "data.image_size": 224}
    return build_encoder(get_config("default", overrides=overrides), (224, 224, 3))


def load_features(path):
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            views = np.float32(arrays["siglip2"]), np.float32(arrays["dinov2"])
            labels, names = np.int64(arrays["labels"]), arrays["class_names"].tolist()
        encoder = load_default_encoder()
    else:
        plan = plan_run(make_config("default", path))
        encoder, images, names = plan.encoder, plan.dataset.train, plan.dataset.classes
        vectors = encoder.encode(images.values, images.digests).main
        views = tuple(vectors[:, start:stop] for start, stop in encoder.view_columns)
        labels = plan.dataset.encode_labels(images.class_names)
    return Features(path.stem, views, labels, encoder.embed_class_names(names)[0])


def make_imbalanced(features, ratio):
    """Shrinks the classes geometrically, from the largest to `1 / ratio` of it."""
    sizes = np.bincount(features.labels)
    targets = np.geomspace(sizes.max(), sizes.max() / ratio, len(sizes)).clip(MIN_CLASS_SIZE)
    groups = [
        np.flatnonzero(features.labels == label)[: round(target)]
        for label, target in zip(np.argsort(-sizes), targets, strict=True)
    ]
    return features.take(np.concatenate(groups))


def draw_labels(labels, labels_per_class, seed):
    """Returns the labeled set and the pool's indices. Every class keeps an image in the pool."""
    rng = np.random.default_rng([seed, labels_per_class])
    groups = [rng.permutation(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)]
    indices = np.concatenate([group[:-1][:labels_per_class] for group in groups])
    return LabeledSet(indices, labels[indices]), np.setdiff1d(np.arange(len(labels)), indices)


def run_default(features, labels_per_class, seed, overrides=None):
    """Co-trains on one draw of labels, and returns the pool's metrics."""
    config = get_config("default", overrides={"seed": seed, **(overrides or {})})
    config = cotraining_builder.resolve_cotraining_config(config, on_vectors=True)
    vectors, num_classes = np.concatenate(features.views, axis=1), int(features.labels.max()) + 1
    ends = np.cumsum([view.shape[1] for view in features.views]).tolist()
    columns = tuple(zip([0, *ends], ends, strict=False))
    labeled, pool_indices = draw_labels(features.labels, labels_per_class, seed)
    data = TrainingData(Inputs(vectors), labeled, pool_indices)
    trainer = cotraining_builder.build_cotraining_trainer(
        config, data, num_classes, columns, [features.text_embeddings]
    )
    predictor = Predictor(cotraining_builder.build_cotraining_views(config, num_classes, columns))
    selections = []

    def end_round(state, history):
        state, selection = trainer.select_pseudo_labels(state, predictor)
        selections.append(selection)
        return RoundEnd(state, history)

    run_rounds(trainer, checkpoint_path=None, description=features.name, end_round=end_round)
    references = (pool_indices,) if labels_per_class else trainer.predict_zero_shot()
    detector = ood_detection.fit_ood_detector(
        vectors, labeled, *references, seed=seed, view_columns=columns
    )
    ood_scores = ood_detection.compute_ood_scores(detector, vectors, pool_indices)
    return measure_pool(selections[-1], ood_scores, features.labels[pool_indices])


def measure_pool(selection, ood_scores, true_labels):
    predictions, is_ood = selection.predictions, true_labels == UNLABELED
    accuracy = (predictions.labels == true_labels).mean()
    is_accepted = selection.accepted_labels != UNLABELED
    is_accepted &= ood_scores <= ood_detection.OOD_THRESHOLD
    is_correct = (selection.accepted_labels == true_labels)[is_accepted]
    estimate = estimate_accuracy(predictions.confidence, ood_scores)
    metrics = {
        "error": 1 - accuracy,
        "coverage": is_accepted.mean(),
        "precision": is_correct.mean() if is_accepted.any() else np.nan,
        "imprecise": is_accepted.any() and is_correct.mean() < MIN_PRECISION,
        "confidence gap": abs(predictions.confidence.mean() - accuracy),
        "estimate gap": abs(estimate - accuracy),
    }
    if is_ood.any():
        metrics["AUROC"] = roc_auc_score(is_ood, ood_scores)
        metrics["OOD accepted"] = is_accepted[is_ood].mean()
    return metrics


def run_baselines(features, labels_per_class, seed):
    """Returns the errors of scikit-learn on SigLIP 2's centered unit vectors, and on both views'."""
    labeled, pool_indices = draw_labels(features.labels, labels_per_class, seed)
    partial_labels = np.full_like(features.labels, UNLABELED)
    partial_labels[labeled.indices] = labeled.labels
    views = [compute_descriptors(view) for view in features.views]
    errors = {}
    for name, vectors in {"SigLIP 2": views[0], "both": np.hstack(views)}.items():
        probe, training_set = LogisticRegression(C=30), (vectors[labeled.indices], labeled.labels)
        classifiers = {
            "probe": probe.fit(*training_set),
            "1-NN": KNeighborsClassifier(1).fit(*training_set),
        }
        if name == "SigLIP 2":
            classifiers["self-training"] = SelfTrainingClassifier(probe).fit(
                vectors, partial_labels
            )
        for method, classifier in classifiers.items():
            accuracy = classifier.score(vectors[pool_indices], features.labels[pool_indices])
            errors[f"{method} ({name})"] = 1 - accuracy
    return errors


def print_means(title, runs):
    """Prints each metric's mean in percent, and the error's standard deviation."""
    cells = [f"{key} {100 * np.nanmean([run[key] for run in runs]):.1f}" for key in runs[0]]
    cells.append(f"error stddev {100 * np.std([run['error'] for run in runs]):.1f}")
    print(f"{title}, {len(runs)} runs: {', '.join(cells)}", flush=True)


def measure_accuracy(datasets, arguments):
    for features in datasets:
        if arguments.imbalance > 1:
            features = make_imbalanced(features, arguments.imbalance)
        for count in arguments.labels:
            runs = [
                run_default(features, count, seed)
                | (run_baselines(features, count, seed) if count else {})
                for seed in range(arguments.draws if count else 1)
            ]
            print_means(f"{features.name}, {count} labels a class", runs)


def measure_ablation(datasets, arguments):
    agreement = {"select.criterion": "ensemble_consensus", "model.views": 2}
    credible_bound = {"select.criterion": "credible_interval", "model.dropout": 0.2}
    accepted_only = {"cotraining.unaccepted_weight": 0.0}
    for features in datasets:
        siglip, dino = features.views
        unnamed = features._replace(text_embeddings=None)
        shuffled = features._replace(text_embeddings=np.roll(features.text_embeddings, 1, axis=0))
        variants = {
            "default": (features, {}),
            "SigLIP 2 alone": (features._replace(views=(siglip,)), {}),
            "DINOv2 alone": (unnamed._replace(views=(dino,)), {}),
            "no names": (unnamed, {}),
            "shuffled names": (shuffled, {}),
            "no iterations": (features, {"cotraining.iterations": 0}),
            "agreement": (features, agreement),
            "agreement, accepted only": (features, agreement | accepted_only),
            "credible bound": (features, credible_bound),
        }
        for name, (variant, overrides) in variants.items():
            for count in arguments.labels:
                runs = [
                    run_default(variant, count, seed, overrides) for seed in range(arguments.draws)
                ]
                print_means(f"{features.name}, {count} labels a class, {name}", runs)


def measure_ood(datasets, arguments):
    """Mixes images of the other data sets into each: those of one other set in each draw."""
    for features in datasets:
        others = [other for other in datasets if other is not features]
        num_ood = round(len(features.labels) * OOD_FRACTION / (1 - OOD_FRACTION))
        labels = np.pad(features.labels, (0, num_ood), constant_values=UNLABELED)
        for count in arguments.labels:
            runs = []
            for seed in range(arguments.draws):
                other = others[seed % len(others)]
                other = other.take(
                    np.random.default_rng(seed).permutation(len(other.labels))[:num_ood]
                )
                views = tuple(map(np.concatenate, zip(features.views, other.views, strict=True)))
                runs.append(run_default(features._replace(views=views, labels=labels), count, seed))
            print_means(f"{features.name}, {count} labels a class", runs)


def measure_train_command(title, source, workdir, *flags):
    process = measure_command("train", source, f"--workdir={workdir}", *flags)
    print_result(title, f"{process.seconds:.1f} s", f"{process.megabytes} MB")


def measure_speed(arguments, directory):
    """The first run fills the caches, unless an earlier command has."""
    for index, title in enumerate(["First run", "From cached features"]):
        flags = "--config.data.num_labels=50", f"--config.seed={index}"
        measure_train_command(title, arguments.data[0], directory / str(index), *flags)


def measure_scale(arguments, directory):
    """Trains on Gaussian clusters in 128 dimensions, with 2 labels a class."""
    rng, labels = np.random.default_rng(0), np.arange(arguments.vectors) % arguments.classes
    vectors = rng.standard_normal((arguments.vectors, 128), np.float32)
    vectors += 0.7 * rng.standard_normal((arguments.classes, 128), np.float32)[labels]
    np.savez(directory / "vectors.npz", x_train=vectors, y_train=labels)
    title = f"{arguments.vectors:,} vectors in {arguments.classes:,} classes"
    flag = f"--config.data.num_labels={2 * arguments.classes}"
    measure_train_command(title, directory / "vectors.npz", directory / "run", flag)


def main():
    feature_tasks = {"accuracy": measure_accuracy, "ablation": measure_ablation, "ood": measure_ood}
    process_tasks = {"speed": measure_speed, "scale": measure_scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*feature_tasks, *process_tasks])
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--labels", nargs="+", type=int, default=[2, 5], help="for each class")
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--imbalance", type=float, default=1)
    parser.add_argument("--vectors", type=int, default=20_000)
    parser.add_argument("--classes", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.task in feature_tasks:
        feature_tasks[arguments.task]([load_features(path) for path in arguments.data], arguments)
        return
    with tempfile.TemporaryDirectory() as directory:
        process_tasks[arguments.task](arguments, Path(directory))


if __name__ == "__main__":
    main()
