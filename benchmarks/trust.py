"""Measures suggestions, label errors, audit intervals and certified precision.

    python benchmarks/trust.py DATA... [--seeds=N] [--audits=N]

DATA is a directory of photos, all in class subdirectories. It may also be an .npz file of precomputed
features, with the arrays `siglip2` and `dinov2` (one row an image), `text` (one SigLIP 2 text
embedding a class) and `labels`.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np

import ssl_cotrain
from ssl_cotrain.evaluation.certification import certify_precision
from ssl_cotrain.evaluation.sampling import (
    build_sampling_design,
    draw_stratified_sample,
    estimate_stratified_accuracy,
)
from ssl_cotrain.features.encoder import Encoder
from ssl_cotrain.pipeline.review_tables import select_for_review
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import evaluate_splits, train_model

INITIAL_LABELS_PER_CLASS = 2
NOISY_LABELS_PER_CLASS = 10
NOISE_FRACTION = 0.1
SAMPLE_SIZE = 100
PRECISIONS = (0.9, 0.95)
MAX_AUDIT_ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class PrecomputedEncoder(Encoder):
    """Presents stored vectors as the features of SigLIP 2 and DINOv2."""

    text_embeddings: np.ndarray | None = None
    has_text_tower = True

    @property
    def view_columns(self):
        siglip_width = self.text_embeddings.shape[1]
        return (0, siglip_width), (siglip_width, self.shape[0])

    def embed_class_names(self, names, descriptions=None):
        return self.text_embeddings, None


def plan_labeled_run(path):
    """Returns a plan of `default` in which every image has its true label."""
    archive = np.load(path) if path.suffix == ".npz" else {}
    if "siglip2" not in archive:
        return plan_run(ssl_cotrain.get_config("default", {"data.source": str(path)}))
    with tempfile.TemporaryDirectory() as directory:
        vectors = np.concatenate([archive["siglip2"], archive["dinov2"]], axis=1, dtype=np.float32)
        np.savez(Path(directory, "vectors.npz"), x_train=vectors, y_train=archive["labels"])
        overrides = {"data.source": f"{directory}/vectors.npz"}
        plan = plan_run(ssl_cotrain.get_config("default", overrides))
    encoder = PrecomputedEncoder(plan.encoder.shape, text_embeddings=np.float32(archive["text"]))
    return dataclasses.replace(plan, encoder=encoder)


def train_on(plan, labeled_indices, class_names=None):
    """Returns the plan with only those rows labelled, and its training output."""
    train = plan.dataset.train
    dataset = dataclasses.replace(
        plan.dataset,
        train=train if class_names is None else train._replace(class_names=class_names),
        labeled_indices=np.sort(labeled_indices),
        pool_indices=np.setdiff1d(plan.dataset.train_indices, labeled_indices),
    )
    plan = dataclasses.replace(plan, data=plan.data._replace(dataset=dataset))
    return plan, train_model(plan)


def draw_labels(plan, count_per_class, rng):
    indices = rng.permutation(plan.dataset.train_indices)
    names = plan.dataset.train.class_names[indices]
    return np.concatenate([indices[names == name][:count_per_class] for name in sorted(set(names))])


def measure_suggestions(plan, rng):
    """Returns the pool errors before, with suggested and with random labels; and the first pool."""
    initial_indices = draw_labels(plan, INITIAL_LABELS_PER_CLASS, rng)
    plan, output = train_on(plan, initial_indices)
    suggested = plan.dataset.pool_indices[select_for_review(plan, output).suggested_positions]
    random = rng.choice(plan.dataset.pool_indices, len(suggested), replace=False)
    runs = [(plan, output)]
    runs += [train_on(plan, np.append(initial_indices, added)) for added in (suggested, random)]
    pools = [evaluate_splits(*run)["pool"] for run in runs]
    return [1 - pool.is_correct.mean() for pool in pools], pools[0]


def measure_label_errors(plan, rng):
    """Returns the planted, flagged and rightly flagged counts, and the pool accuracy."""
    indices = draw_labels(plan, NOISY_LABELS_PER_CLASS, rng)
    planted = rng.choice(indices, round(NOISE_FRACTION * len(indices)), replace=False)
    names = plan.dataset.train.class_names.copy()
    for index in planted:
        other_names = sorted(set(names) - {names[index]})
        names[index] = other_names[rng.integers(len(other_names))]
    plan, output = train_on(plan, indices, names)
    flagged = select_for_review(plan, output).label_errors.indices
    accuracy = evaluate_splits(plan, output)["pool"].is_correct.mean()
    return len(planted), len(flagged), np.isin(flagged, planted).sum(), accuracy


def find_best_coverage(pool, precision):
    is_correct = pool.is_correct[np.argsort(-pool.confidence, kind="stable")]
    counts = np.arange(1, len(is_correct) + 1)
    return counts[is_correct.cumsum() >= precision * counts].max(initial=0) / len(is_correct)


def simulate_certification(pool, precision, seed):
    """Returns (is violated, coverage, checked rows) after the first audit and after the last.

    The simulated person checks the additional rows that each audit asks for.
    """
    design = build_sampling_design(pool.labels, seed)
    sample, outcomes = draw_stratified_sample(design, SAMPLE_SIZE), []
    for _ in range(MAX_AUDIT_ROUNDS):
        outcome = certify_precision(
            design, pool.confidence, sample, pool.is_correct[sample], sample, precision
        )
        is_certified = outcome.threshold is not None
        accepted = pool.confidence >= (outcome.threshold if is_certified else np.inf)
        is_violated = is_certified and pool.is_correct[accepted].mean() < precision
        outcomes.append((is_violated, accepted.mean(), len(sample)))
        if is_certified or not outcome.is_attainable:
            break
        sample = np.append(sample, outcome.additional_indices)
    return outcomes[0], outcomes[-1]


def simulate_interval(pool, seed):
    """Returns whether the interval holds the true accuracy, and half its width."""
    sample = draw_stratified_sample(build_sampling_design(pool.labels, seed), SAMPLE_SIZE)
    estimate = estimate_stratified_accuracy(pool.labels, sample, pool.is_correct[sample])
    lower, upper = estimate.interval
    return lower <= pool.is_correct.mean() <= upper, (upper - lower) / 2


def report_audits(pools, audit_count):
    trials = [(pools[seed % len(pools)], seed) for seed in range(audit_count)]
    covered, half_width = np.mean([simulate_interval(*trial) for trial in trials], axis=0)
    print(f"  interval: covers {covered:.1%}, half width {100 * half_width:.1f} points")
    for precision in PRECISIONS:
        outcomes = [simulate_certification(pool, precision, seed) for pool, seed in trials]
        best = np.mean([find_best_coverage(pool, precision) for pool in pools])
        for name, (violated, coverage, rows) in zip(
            ("first audit", "last audit"), np.mean(outcomes, axis=0), strict=True
        ):
            print(
                f"  precision {precision:.0%}, {name}: violated {violated:.1%}, coverage "
                f"{coverage:.0%} of a possible {best:.0%}, {rows:.0f} rows checked"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="DATA")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--audits", type=int, default=2000)
    args = parser.parse_args()
    for path in args.paths:
        plan, rngs = plan_labeled_run(path), list(map(np.random.default_rng, range(args.seeds)))
        print(f"{path.stem}: {len(plan.dataset.train_indices)} images", flush=True)
        errors, pools = zip(*(measure_suggestions(plan, rng) for rng in rngs), strict=True)
        names = ("initial labels", "with suggested labels", "with random labels")
        for name, values in zip(names, 100 * np.transpose(errors), strict=True):
            print(f"  error, {name}: {values.mean():.1f} ± {values.std(ddof=1):.1f}")
        counts = np.sum([measure_label_errors(plan, rng) for rng in rngs], axis=0)
        planted, flagged, found, accuracy_sum = counts
        print(
            f"  label errors: {planted:.0f} planted, precision {found / max(flagged, 1):.0%}, "
            f"recall {found / planted:.0%}, pool accuracy {accuracy_sum / args.seeds:.0%}"
        )
        report_audits(pools, args.audits)


if __name__ == "__main__":
    main()
