"""Optimisers at a learning rate of 1. The step scales their updates by the scheduled rate."""

import dataclasses

import jax
import optax

from ssl_cotrain.array_types import PyTree

# Muon's updates have singular values near 1; this scales Adam's updates to match.
_ADAM_LEARNING_RATE_RATIO = 0.1


def _is_matrix(params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def _build_muon() -> optax.GradientTransformation:
    def get_partition(path: jax.tree_util.KeyPath, leaf: jax.Array) -> str:
        is_hidden_kernel = leaf.ndim > 1 and "classifier" not in jax.tree_util.keystr(path)
        return "muon" if is_hidden_kernel else "adam"

    def get_dimension_numbers(params: PyTree) -> PyTree:
        axes = optax.contrib.MuonDimensionNumbers
        return jax.tree.map(lambda leaf: axes(tuple(range(leaf.ndim - 1)), -1), params)

    muon = optax.contrib.scale_by_muon(
        ns_steps=3, beta=0.9, weight_dimension_numbers=get_dimension_numbers
    )
    adam = optax.chain(optax.scale_by_adam(b2=0.99), optax.scale(_ADAM_LEARNING_RATE_RATIO))
    return optax.partition(
        {"muon": muon, "adam": adam}, lambda params: jax.tree.map_with_path(get_partition, params)
    )


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """`sgd` (Nesterov, with weight decay in the gradient), or `adam` or `muon` (decoupled)."""

    name: str = "adam"
    weight_decay: float = 0.0

    def build(self) -> optax.GradientTransformation:
        """Returns the transformation from gradients to updates. Only kernels are decayed."""
        decay = optax.add_decayed_weights(self.weight_decay, _is_matrix)
        transforms = {
            "sgd": (decay, optax.trace(0.9, nesterov=True)),
            "adam": (optax.scale_by_adam(), decay),
            "muon": (_build_muon(), decay),
        }
        return optax.chain(*transforms[self.name], optax.scale(-1))
