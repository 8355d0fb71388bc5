"""The FLOP counter behind the GPU benchmark's utilization."""

import runpy

import jax
import jax.numpy as jnp
import pytest
from helpers import ROOT
from jax import lax

count_flops = runpy.run_path(ROOT / "benchmarks" / "operations.py")["count_flops"]


def count_function_flops(function, *shapes):
    return count_flops(jax.make_jaxpr(function)(*map(jnp.ones, shapes)).jaxpr)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_and_its_two_gradients_cost_the_same_each(stride):
    def sum_convolution(images, kernel):
        return lax.conv(images, kernel, (stride, stride), "SAME").sum()

    shapes = (2, 3, 8, 8), (5, 3, 3, 3)
    forward = 2 * (2 * 5 * (8 // stride) ** 2) * (3 * 3 * 3)
    assert count_function_flops(sum_convolution, *shapes) == forward
    assert count_function_flops(jax.grad(sum_convolution, (0, 1)), *shapes) == 3 * forward


def test_products_count_inside_loops_branches_and_compiled_functions():
    def scan_body(x, _):
        return lax.cond(x.sum() > 0, jax.jit(lambda x: x @ x), lambda x: x, x), None

    assert count_function_flops(lambda x: lax.scan(scan_body, x, length=7), (4, 4)) == 7 * 2 * 4**3
