import numpy as np

from ssl_cotrain.evaluation.active_learning import suggest_queries

NO_INDICES = np.zeros(0, int)


def make_clusters(count, num_clusters=4):
    clusters = np.arange(count) % num_clusters
    noise = np.random.default_rng(0).normal(0, 0.05, (count, 16))
    return np.eye(16)[clusters] + noise, clusters


def suggest_clusters(uncertainty_by_cluster, seen_indices=NO_INDICES, count=2, size=200):
    vectors, clusters = make_clusters(size)
    candidates = np.setdiff1d(np.arange(size), seen_indices)
    uncertainty = np.array(uncertainty_by_cluster)[clusters[candidates]]
    positions = suggest_queries(vectors, candidates, uncertainty, seen_indices, count=count, seed=0)
    return sorted(clusters[candidates[positions]])


def test_suggestions_cover_every_cluster():
    assert suggest_clusters([1, 1, 1, 1], count=4) == [0, 1, 2, 3]


def test_suggestions_follow_uncertainty():
    assert suggest_clusters([0, 0.5, 0, 0.5]) == [1, 3]


def test_suggestions_follow_uncertainty_in_a_subsampled_pool():
    assert suggest_clusters([0, 0.5, 0, 0.5], size=5000) == [1, 3]


def test_suggestions_avoid_clusters_that_were_seen():
    assert suggest_clusters([1, 1, 1, 1], seen_indices=np.array([0, 2])) == [1, 3]


def test_suggestions_are_distinct_among_identical_examples():
    positions = suggest_queries(
        np.ones((5, 3)), np.arange(5), np.zeros(5), NO_INDICES, count=30, seed=0
    )
    assert sorted(positions) == [0, 1, 2, 3, 4]


def test_a_backbone_with_large_features_does_not_hide_another():
    vectors, clusters = make_clusters(200)
    loud_noise = np.random.default_rng(1).normal(0, 100, (200, 16))
    positions = suggest_queries(
        np.concatenate([vectors, loud_noise], axis=1),
        np.arange(200),
        np.ones(200),
        NO_INDICES,
        count=4,
        seed=0,
        view_columns=((0, 16), (16, 32)),
    )
    assert sorted(clusters[positions]) == [0, 1, 2, 3]
