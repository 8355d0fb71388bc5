import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.improved_gan import FeatureMatchingGan, Generator
from ssl_cotrain.algorithms.losses import TermSetup

REAL = np.array([[1.0, 0.0], [0.5, -1.0], [0.0, 2.0]], np.float32)
KERNEL = np.array([[1.0, -1.0], [0.5, 0.2]], np.float32)


def test_discriminator_and_generator_each_train_on_their_own_loss(make_linear_context):
    term, key = FeatureMatchingGan(), jax.random.key(0)
    params = term.init_params(key, TermSetup(1, 2, 3, 4, (2,)))

    def compute_term(kernel, params):
        return term(make_linear_context(kernel[None], REAL, 0, REAL, params=params, key=key))

    def compute_paper_losses(kernel, params):
        fake = Generator((2,)).apply(params, jax.random.uniform(key, (3, 100)))
        real_z, fake_z = jnp.exp(REAL @ kernel).sum(1), jnp.exp(fake @ kernel).sum(1)
        unsupervised = -jnp.log(real_z / (real_z + 1)).mean() - jnp.log(1 / (fake_z + 1)).mean()
        feature_matching = jnp.square((REAL @ kernel).mean(0) - (fake @ kernel).mean(0)).mean()
        return jnp.stack([unsupervised, feature_matching])

    kernel_grads, generator_grads = jax.jit(jax.grad(compute_term, (0, 1)))(KERNEL, params)
    kernel_jacobian, generator_jacobian = jax.jit(jax.jacrev(compute_paper_losses, (0, 1)))(
        KERNEL, params
    )
    assert_allclose(kernel_grads, kernel_jacobian[0], atol=1e-5)
    jax.tree.map(
        lambda actual, jacobian: assert_allclose(actual, jacobian[1], atol=1e-5),
        generator_grads,
        generator_jacobian,
    )
