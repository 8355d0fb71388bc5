import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.vat import VirtualAdversarial


def test_loss_is_the_divergence_along_the_normal_of_a_linear_boundary(make_linear_context):
    # The logit difference is the first input, so the point is on the boundary: p = (0.5, 0.5).
    kernel, inputs = [[1, 0], [0, 0], [0, 0]], np.array([[0.0, 2.0, -2.0]])
    epsilon = 0.5 * inputs.std() * np.sqrt(3)
    q = 1 / (1 + np.exp(-epsilon))
    expected = 0.5 * np.log(0.5 / q) + 0.5 * np.log(0.5 / (1 - q))
    loss = VirtualAdversarial(radius=0.5)(make_linear_context([kernel], inputs, 0, inputs))
    assert_allclose(loss, expected, rtol=1e-4)


def test_zero_gradient_gives_zero_loss(make_linear_context):
    context = make_linear_context(np.zeros((1, 2, 2)), np.eye(2), 0, np.eye(2))
    assert_allclose(VirtualAdversarial(radius=0.5)(context), 0, atol=1e-7)


def test_no_gradient_flows_through_the_perturbation_or_the_target(make_linear_context):
    rng = np.random.default_rng(0)
    kernel, inputs = jnp.array(rng.normal(size=(5, 3))), rng.normal(size=(4, 5))

    def compute_loss(trained_kernel, only_last_pass):
        """The third forward pass is the perturbed one, which alone may carry a gradient."""
        kernels = iter([kernel, kernel, trained_kernel] if only_last_pass else [trained_kernel] * 3)
        context = make_linear_context([kernel], inputs, 0, inputs)
        pool = context.pool._replace(forward=lambda view, x, **options: (x @ next(kernels), x))
        return VirtualAdversarial(radius=0.5)(context._replace(pool=pool))

    actual, expected = (jax.grad(compute_loss)(kernel, flag) for flag in (False, True))
    assert_allclose(actual, expected, atol=1e-6)
