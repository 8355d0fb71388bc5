"""The classifier that co-training on frozen features produces."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.algorithms import anchor_graph
from ssl_cotrain.algorithms.descriptors import Centering, l2_normalize
from ssl_cotrain.algorithms.view_projection import ViewProjection, project_views
from ssl_cotrain.array_types import AnyArray
from ssl_cotrain.models.classifier import Inputs, Variables, to_float


class Anchors(NamedTuple):
    """The training examples that the model keeps: first the unlabeled ones, then the labeled.

    Attributes:
        features: `[num_anchors, total_components]` unit vectors.
        radii: `[num_anchors]` kernel bandwidths.
        num_unlabeled: A scalar.
    """

    features: AnyArray
    radii: AnyArray
    num_unlabeled: AnyArray


class Head(NamedTuple):
    """All that the logits are linear in. The last axis of each array is the class.

    Attributes:
        name_kernel: `[dim, num_classes]`, on the unit vector of the columns in `name_mask`.
        probe_kernel: `[dim + num_views, num_classes]`, on the normalized features.
        kernel: `[total_components, num_classes]`, on the reduced features.
        bias: `[num_classes]`.
        anchor_logits: `[num_anchors, num_classes]`, averaged over an example's neighbors.
        anchor_corrections: `[num_anchors, num_classes]`, added if the example is that anchor. They
            remove its influence on its own logits, so that it is scored like a new example.
    """

    name_kernel: AnyArray
    probe_kernel: AnyArray
    kernel: AnyArray
    bias: AnyArray
    anchor_logits: AnyArray
    anchor_corrections: AnyArray


class Constants(NamedTuple):
    """The parts of the model that no round changes.

    Attributes:
        projections: One for each view.
        anchors: The nodes of the graph.
        name_mask: `[dim]`, 1 on the columns of the vision-language backbone, and 0 elsewhere.
    """

    projections: tuple[ViewProjection, ...]
    anchors: Anchors
    name_mask: AnyArray


def pack_variables(constants: Constants, head: Head) -> Variables:
    """Returns a `CotrainedClassifier`'s variables. Their keys are part of the model file's format."""
    arrays = {
        "anchor_features": constants.anchors.features,
        "anchor_radii": constants.anchors.radii,
        "unlabeled_anchor_count": constants.anchors.num_unlabeled,
        "name_mask": constants.name_mask,
        "name_kernel": head.name_kernel,
        "probe_kernel": head.probe_kernel,
        "kernel": head.kernel,
        "bias": head.bias,
        "anchor_logits": head.anchor_logits,
        "anchor_corrections": head.anchor_corrections,
    }
    for index, projection in enumerate(constants.projections):
        arrays |= {
            f"mean_{index}": projection.centering.mean,
            f"constant_{index}": projection.centering.constant,
            f"components_{index}": projection.components,
            f"scale_{index}": projection.scale,
        }
    return {"constants": {"cotraining": arrays}}


def _unpack_arrays(arrays: dict[str, Array], num_views: int) -> tuple[Constants, Head]:
    projections = tuple(
        ViewProjection(
            Centering(arrays[f"mean_{index}"], arrays[f"constant_{index}"]),
            arrays[f"components_{index}"],
            arrays[f"scale_{index}"],
        )
        for index in range(num_views)
    )
    anchors = Anchors(
        arrays["anchor_features"], arrays["anchor_radii"], arrays["unlabeled_anchor_count"]
    )
    head = Head(
        arrays["name_kernel"],
        arrays["probe_kernel"],
        arrays["kernel"],
        arrays["bias"],
        arrays["anchor_logits"],
        arrays["anchor_corrections"],
    )
    return Constants(projections, anchors, arrays["name_mask"]), head


class CotrainedClassifier(nn.Module):
    """A linear classifier plus a vote of the nearest anchors. It is called like a `Classifier`.

    Attributes:
        num_classes: The number of logits.
        view_columns: Each view's `(start, stop)` in the input vectors.
        dropout: The rate on the features of the linear terms, in MC-dropout passes only.
    """

    num_classes: int
    view_columns: tuple[tuple[int, int], ...]
    dropout: float = 0.0

    def _make_placeholders(self, dim: int) -> dict[str, Array]:
        """Returns zeros for two anchors. Training, not initialization, decides the real shapes."""
        num_views, zero = len(self.view_columns), jnp.zeros(())
        projections = tuple(
            ViewProjection(
                Centering(jnp.zeros(stop - start), zero), jnp.zeros((stop - start + 1, 1)), zero
            )
            for start, stop in self.view_columns
        )
        anchors = Anchors(jnp.zeros((2, num_views)), jnp.ones(2), jnp.int32(0))
        normalized_dim = sum(stop - start + 1 for start, stop in self.view_columns)
        leading_shapes = [(dim,), (normalized_dim,), (num_views,), (), (2,), (2,)]
        head = Head(*(jnp.zeros((*shape, self.num_classes)) for shape in leading_shapes))
        variables = pack_variables(Constants(projections, anchors, jnp.zeros(dim)), head)
        return variables["constants"]["cotraining"]

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool) -> tuple[Array, Array]:
        """Computes the logits.

        Args:
            inputs: `[num_examples, dim]` vectors. `side_features` may hold their `AnchorMatches`,
                which saves the search.
            train: Unused, as this module is not trained by gradients.

        Returns:
            `[num_examples, num_classes]` logits, and the `[num_examples, total_components]` features.
        """
        vectors = jnp.asarray(to_float(inputs.main), jnp.float32)
        arrays = self.variable("constants", "cotraining", self._make_placeholders, vectors.shape[1])
        (projections, anchors, name_mask), head = _unpack_arrays(
            jax.tree.map(jnp.asarray, arrays.value), len(self.view_columns)
        )
        normalized, features = project_views(projections, self.view_columns, vectors)
        if inputs.side_features:
            matches = anchor_graph.AnchorMatches(*inputs.side_features)
        else:
            matches = anchor_graph.search_anchors(features, anchors.features, anchors.num_unlabeled)
        edge_weights = anchor_graph.compute_edge_weights(matches, anchors.radii)

        # An MC pass has one mask for all examples, so it can go into the much smaller kernel.
        dropout = nn.Dropout(self.dropout, deterministic=True, name="head_dropout")
        linear_inputs = jnp.concatenate([normalized, features], axis=1)
        kernel = jnp.concatenate([head.probe_kernel, head.kernel])
        logits = (
            linear_inputs @ (dropout(jnp.ones((1, len(kernel)))).T * kernel)
            + head.bias
            + l2_normalize(vectors * name_mask) @ head.name_kernel
            + anchor_graph.average_neighbors(head.anchor_logits, matches.indices, edge_weights)
            + matches.is_anchor[:, None] * head.anchor_corrections[matches.nearest_index]
        )
        return logits, features
