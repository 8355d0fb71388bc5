"""Runs the views in training mode on sharded inputs, and gives loss terms the whole outputs."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_cotrain.algorithms.losses import BatchOutputs
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs, Variables
from ssl_cotrain.models.dropout import apply_train_mode
from ssl_cotrain.training import sharding
from ssl_cotrain.training.method import StepSpec
from ssl_cotrain.training.teacher import Targets


class StudentInputs(NamedTuple):
    """The labeled or the pool part of a batch, ready for the student.

    Attributes:
        inputs: This device's augmented shard.
        indices: The `[shard_size]` example indices of that shard.
        batch_size: The number of examples over all devices.
        targets: Of all those examples.
    """

    inputs: Inputs
    indices: Array
    batch_size: int
    targets: Targets


@dataclasses.dataclass(frozen=True)
class Student:
    """The views at the parameters that a step differentiates.

    Attributes:
        spec: Gives the views and the noise.
        variables: One tree for each view.
        key: Draws the dropout masks and the noise; equal on all devices.
    """

    spec: StepSpec
    variables: tuple[Variables, ...]
    key: Array

    def apply_to_batch(
        self, *parts: StudentInputs
    ) -> tuple[list[BatchOutputs], tuple[Variables, ...]]:
        """Runs each view once on all parts together, so that they share batch statistics.

        Returns:
            The outputs for each part, and the updated batch statistics of each view.
        """
        shards = [(part.inputs, part.batch_size) for part in parts]
        results = [self._apply_view(view, shards) for view in range(len(self.variables))]
        outputs_by_view, batch_stats = zip(*results, strict=True)
        outputs_by_part = zip(*outputs_by_view, strict=True)
        return list(map(self._collect_outputs, parts, outputs_by_part)), batch_stats

    def _apply_view(
        self,
        view: int,
        shards: list[tuple[Inputs, int]],
        *,
        stochastic: bool = True,
        frozen: bool = False,
        pretext: bool = False,
    ) -> tuple[list[tuple[Array, Array]], Variables]:
        """Returns gathered `(logits, features)` for each `(shard, batch_size)`, and statistics."""
        inputs, sizes = zip(*shards, strict=True)
        keys = jax.random.split(jax.random.fold_in(self.key, view), len(shards))
        logits, features, batch_stats = apply_train_mode(
            self.spec.views[view],
            lax.stop_gradient(self.variables[view]) if frozen else self.variables[view],
            jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *inputs),
            keys=jnp.concatenate(list(map(sharding.derive_row_keys, keys, sizes))),
            row_mask=jnp.concatenate(list(map(sharding.get_row_mask, sizes))),
            noise_std=self.spec.noise_std,
            stochastic=stochastic,
            pretext=pretext,
        )
        boundaries = list(itertools.accumulate(len(shard.main) for shard in inputs[:-1]))
        outputs = zip(jnp.split(logits, boundaries), jnp.split(features, boundaries), strict=True)
        return list(map(sharding.gather_rows, outputs, sizes)), batch_stats

    def _apply_to_other_inputs(
        self, original: Inputs, view: int, main: Array, **options: bool
    ) -> tuple[Array, Array]:
        """Implements `BatchOutputs.forward`. Each row keeps the side features of its original."""
        if original.side_features and len(main) % len(original.main):
            raise UserError(
                "With pretext.tasks, a loss term must pass whole copies of a batch to forward(): "
                f"expected a multiple of {len(original.main)} rows, got {len(main)}."
            )
        side_features = tuple(
            jnp.resize(features, (len(main), features.shape[1]))
            for features in original.side_features
        )
        shard = jax.tree.map(sharding.take_shard, Inputs(main, side_features))
        [outputs], _ = self._apply_view(view, [(shard, len(main))], **options)
        return outputs

    def _collect_outputs(
        self, part: StudentInputs, view_outputs: tuple[tuple[Array, Array], ...]
    ) -> BatchOutputs:
        inputs, indices = sharding.gather_rows((part.inputs, part.indices), part.batch_size)
        logits, features = zip(*view_outputs, strict=True)
        forward = functools.partial(self._apply_to_other_inputs, inputs)
        return BatchOutputs(
            inputs=inputs.main,
            logits=jnp.stack(logits),
            targets=part.targets.labels,
            weights=part.targets.weights,
            forward=forward,
            teacher=part.targets.teacher_probabilities,
            indices=indices,
            features=features,
            teacher_features=part.targets.teacher_features,
            teacher_inputs=part.targets.teacher_inputs,
        )
