"""A custom Flax module, with dropout inside it, under Bank et al.'s credible interval."""

import flax.linen as nn

import ssl_cotrain


class TwoLayers(nn.Module):
    width: int = 128

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1)))
        x = nn.Dropout(0.3, deterministic=not train)(x)
        return nn.relu(nn.Dense(self.width)(x))  # Features; the package adds the last layer.


def get_config():
    config = ssl_cotrain.get_config("credible_interval")
    config.model.backbone = TwoLayers()
    return config
