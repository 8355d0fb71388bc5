"""The variables that a run starts from, where they are not random."""

from collections.abc import Sequence

import numpy as np

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.pipeline.run_plan import RunPlan

_HEAD_PARAMETERS = ("classifier_kernel", "classifier_bias")
_NEW_CLASS = -1


def _reindex_head(
    variables: Variables, old_classes: Sequence[ClassName], new_classes: Sequence[ClassName]
) -> Variables:
    """Moves each class's output weights to its new index. Those of a new class are zero."""
    old_indices = {str(name): index for index, name in enumerate(old_classes)}
    columns = np.array([old_indices.get(str(name), _NEW_CLASS) for name in new_classes])
    params, mask = variables["params"], np.float32(columns != _NEW_CLASS)
    head = {name: params[name][..., columns] * mask for name in _HEAD_PARAMETERS}
    return {**variables, "params": {**params, **head}}


def get_initial_variables(plan: RunPlan) -> tuple[Variables, ...]:
    """Returns for each view the source model's variables, or pretrained ones; empty if neither."""
    source = plan.source_model
    if source and source.config.train.solver == "gradient":  # Co-training has no weights to reuse.
        classes = plan.dataset.classes
        return tuple(_reindex_head(view, source.classes, classes) for view in source.variables)
    if backbone := plan.encoder.finetuned:
        variables = {name: {"backbone": tree} for name, tree in backbone.variables.items()}
        # A pretrained backbone standardizes its input itself.
        identity = {"mean": np.zeros(3, np.float32), "deviation": np.ones(3, np.float32)}
        return ({**variables, "constants": identity},) * plan.config.model.views
    return ()
