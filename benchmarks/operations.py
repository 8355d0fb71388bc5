"""Counts a traced program's arithmetic. XLA's own count of a step on a GPU is far too low."""

import math

from jax.extend.core import jaxprs_in_params


def count_flops(jaxpr):
    """Returns the FLOPs of the matrix products and convolutions, two per multiply-add."""
    return sum(_count_equation_flops(equation) for equation in jaxpr.eqns)


def _count_equation_flops(equation):
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        terms = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
        return 2 * terms * equation.outvars[0].aval.size
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        channels = kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        terms = kernel.size / channels / math.prod(params["lhs_dilation"])
        return 2 * terms * equation.outvars[0].aval.size
    # A nested program counts once, or once for each iteration of a `scan`.
    inner = max(map(count_flops, jaxprs_in_params(params)), default=0)
    return inner * params["length"] if name == "scan" else inner
