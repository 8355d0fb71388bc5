import jax
import jax.numpy as jnp
import pytest

from ssl_cotrain.models import resnet


@pytest.mark.parametrize(
    ("backbone", "millions"), [(resnet.WideResNet(), 1.47), (resnet.ResNet(), 23.51)]
)
def test_residual_networks_have_their_published_sizes(backbone, millions):
    variables = jax.eval_shape(
        lambda: backbone.init(jax.random.key(0), jnp.zeros((1, 32, 32, 3)), False)
    )
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) / 1e6 == pytest.approx(
        millions, abs=0.01
    )
