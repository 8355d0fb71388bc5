"""Nearest-neighbor search, the k-NN graph, and Poisson learning on that graph."""

import numpy as np
import scipy.sparse

_QUERY_CHUNK_SIZE = 512
_KERNEL_DECAY = 4  # The farthest neighbor's weight is exp(-_KERNEL_DECAY).


def find_nearest_neighbors(
    queries: np.ndarray, vectors: np.ndarray, num_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Finds each query's nearest vectors by cosine similarity.

    Args:
        queries: `[num_queries, dim]` unit vectors.
        vectors: `[num_vectors, dim]` unit vectors.
        num_neighbors: Clipped to `num_vectors`.

    Returns:
        `[num_queries, num_neighbors]` indices into `vectors`, unordered, and their cosines.
    """
    num_neighbors = min(num_neighbors, len(vectors))
    indices, cosines = [], []
    for start in range(0, len(queries), _QUERY_CHUNK_SIZE):
        similarity = queries[start : start + _QUERY_CHUNK_SIZE] @ vectors.T
        partition = np.argpartition(similarity, -num_neighbors, axis=1)
        indices.append(partition[:, -num_neighbors:].copy())
        cosines.append(np.take_along_axis(similarity, indices[-1], 1))
    return np.concatenate(indices), np.concatenate(cosines)


def build_neighbor_graph(vectors: np.ndarray, num_neighbors: int = 10) -> scipy.sparse.csr_array:
    """Builds a k-NN graph whose Gaussian bandwidth is each node's k-th neighbor distance.

    Args:
        vectors: `[num_nodes, dim]` unit vectors.
        num_neighbors: k, not counting the node itself.

    Returns:
        `[num_nodes, num_nodes]` symmetric weights with a zero diagonal.
    """
    indices, cosines = find_nearest_neighbors(vectors, vectors, num_neighbors + 1)
    distances = np.maximum(2 - 2 * cosines, 0)
    weights = np.exp(-_KERNEL_DECAY * distances / (distances.max(1, keepdims=True) + 1e-9))
    weights[indices == np.arange(len(indices))[:, None]] = 0
    row_offsets = np.arange(0, indices.size + 1, indices.shape[1])
    graph = scipy.sparse.csr_array(
        (weights.ravel(), indices.ravel(), row_offsets), (len(indices),) * 2
    )
    return graph + graph.T


def solve_poisson(
    graph: scipy.sparse.csr_array,
    labeled_indices: np.ndarray,
    targets: np.ndarray,
    num_steps: int = 300,
) -> np.ndarray:
    """Runs Poisson learning (Calder et al., 2020).

    Args:
        graph: `[num_nodes, num_nodes]` symmetric weights.
        labeled_indices: `[num_labels]` node indices.
        targets: `[num_labels, num_classes]` one-hot labels.
        num_steps: Jacobi iterations.

    Returns:
        `[num_nodes, num_classes]` potentials.
    """
    degrees = graph.sum(1)[:, None] + 1e-9
    sources = np.zeros((len(degrees), targets.shape[1]), np.float32)
    sources[labeled_indices] = targets / targets.sum(0)
    sources -= sources.mean(1, keepdims=True)
    potentials = np.zeros_like(sources)
    for _ in range(num_steps):
        potentials = (sources + graph @ potentials) / degrees
    return potentials


def compute_cut_fraction(graph: scipy.sparse.csr_array, labels: np.ndarray) -> float:
    """Returns the fraction of the edge weight between nodes whose `[num_nodes]` labels differ."""
    edges = graph.tocoo()
    return float(edges.data @ (labels[edges.row] != labels[edges.col]) / (edges.data.sum() + 1e-9))
