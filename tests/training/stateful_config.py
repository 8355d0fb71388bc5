"""A step with every part that could depend on the device count."""

import jax
import jax.numpy as jnp

import ssl_cotrain


class LearnedOffset:
    """Trains parameters through a view's inputs, and reads the gradient of those inputs."""

    def init_params(self, key, setup):
        return 0.1 * jax.random.normal(key, setup.input_shape)

    def __call__(self, context):
        def compute_output(inputs):
            return jnp.square(context.pool.forward(0, inputs)[1]).mean()

        output, gradient = jax.value_and_grad(compute_output)(context.pool.inputs + context.params)
        return output * (1 + jax.lax.stop_gradient(jnp.linalg.norm(gradient)))


def get_config():
    """FreeMatch's gate has state, and Temporal Ensembling has per-example state."""
    overrides = {"model.noise": 0.1, "loss.temporal_ensembling": 10.0}
    return ssl_cotrain.get_config("freematch", overrides | {"loss.extra": (LearnedOffset(),)})
