import flax.linen as nn

import ssl_cotrain
from ssl_cotrain.models.layers import BatchNorm


class NormalizedDense(nn.Module):
    width: int = 16

    @nn.compact
    def __call__(self, x, train):
        return nn.relu(BatchNorm()(nn.Dense(self.width)(x.reshape(len(x), -1)), train))


def compute_top_probability(evidence):
    return evidence.plain.argmax(-1), evidence.plain.max(-1)


def compute_logit_penalty(context):
    return 1e-3 * (context.labelled.logits**2).mean()


def get_config():
    config = ssl_cotrain.get_config("supervised")
    config.model.backbone = NormalizedDense()
    config.select.criterion = ssl_cotrain.Criterion(compute_top_probability)
    config.loss.extra = (compute_logit_penalty,)
    return config
