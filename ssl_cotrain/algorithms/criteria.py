"""A criterion is a score and a gate."""

import dataclasses

from ssl_cotrain.algorithms import confidence_scores, gates


@dataclasses.dataclass(frozen=True)
class Criterion:
    """Decides which pseudo-labels to learn from.

    Attributes:
        score: Evidence to `(labels, scores)`, each `[num_views, num_examples]`.
        gate: Scores to weights. None takes the config's threshold.
        passes: The number of MC-dropout passes that the score needs.
        views: The minimum number of views.
        needs_labelled: Whether it reads the labeled examples' features and labels.
        name: Its name in tables; by default the score function's.
        threshold: A default threshold on the score's own scale. It replaces the thresholds of a
            shipped config, which are probabilities, and `select.threshold` overrides it.
    """

    score: confidence_scores.Score
    gate: gates.Gate | None = None
    passes: int = 0
    views: int = 1
    needs_labelled: bool = False
    name: str | None = None
    threshold: float | None = None


CRITERIA = {
    "softmax_threshold": Criterion(confidence_scores.top_probability),
    "ensemble_consensus": Criterion(confidence_scores.ensemble_consensus, views=2),
    "dropout_consensus": Criterion(confidence_scores.dropout_consensus, passes=80),
    "mc_expectation": Criterion(confidence_scores.mc_expectation, passes=80),
    "credible_interval": Criterion(confidence_scores.credible_bound, passes=80),
    "ups": Criterion(confidence_scores.low_variance_mean, passes=10),
    "freematch": Criterion(confidence_scores.top_probability, gates.SelfAdaptive()),
    "softmatch": Criterion(confidence_scores.top_probability, gates.TruncatedGaussian()),
    "flexmatch": Criterion(confidence_scores.top_probability, gates.Curriculum()),
    "margin": Criterion(confidence_scores.top_two_margin, threshold=0.9),
    "entropy": Criterion(confidence_scores.negative_entropy, threshold=-0.1),
    "bald": Criterion(confidence_scores.negative_mutual_information, passes=80, threshold=-0.02),
}
