import jax
import jax.numpy as jnp
import pytest

from ssl_cotrain.algorithms.losses import BatchOutputs, Context


@pytest.fixture
def make_linear_context():
    """Returns a builder of contexts whose views are `logits = inputs @ kernel`."""

    def make_context(kernels, labeled_inputs, targets, pool_inputs, **fields):
        kernels = jnp.asarray(kernels, jnp.float32)

        def apply_view(view, inputs, frozen=False, **options):
            kernel = jax.lax.stop_gradient(kernels[view]) if frozen else kernels[view]
            return inputs @ kernel, inputs @ kernel

        def make_batch(inputs, targets, first_index):
            inputs = jnp.asarray(inputs, jnp.float32)
            logits = inputs @ kernels
            return BatchOutputs(
                inputs=inputs,
                logits=logits,
                targets=jnp.broadcast_to(jnp.asarray(targets), logits.shape[:2]),
                weights=jnp.ones(logits.shape[:2]),
                forward=apply_view,
                teacher=jax.lax.stop_gradient(jax.nn.softmax(logits))[:, None],
                indices=first_index + jnp.arange(len(inputs)),
                teacher_inputs=inputs,
            )

        labeled = make_batch(labeled_inputs, targets, first_index=len(pool_inputs))
        pool = make_batch(pool_inputs, 0, first_index=0)
        return Context(labeled, pool, 1.0, jax.random.key(0), ())._replace(**fields)

    return make_context
