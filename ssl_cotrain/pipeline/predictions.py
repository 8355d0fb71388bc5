"""What a model says about some images, as arrays or as a table."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Predictions:
    """One row for each image, in input order. It unpacks as `ids, labels, confidence`.

    Attributes:
        ids: `[num_images]` file names or row indices.
        top_labels: `[num_images, top_k]` class names, the most probable first.
        top_confidence: `[num_images, top_k]`, their probabilities.
        accepted: `[num_images]`, whether the first label is confident and in distribution.
        ood_score: `[num_images]` in [0, 1]; higher is less like any class. NaN for a model that
            was stored without a detector.
    """

    ids: np.ndarray
    top_labels: np.ndarray
    top_confidence: np.ndarray
    accepted: np.ndarray
    ood_score: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """`[num_images]` predicted class names."""
        return self.top_labels[:, 0]

    @property
    def confidence(self) -> np.ndarray:
        """`[num_images]`, the probability of each predicted class."""
        return self.top_confidence[:, 0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.ids, self.labels, self.confidence))

    def __getitem__(self, index: int) -> np.ndarray:
        return tuple(self)[index]

    def to_dict(self) -> dict[str, np.ndarray]:
        """Returns the columns of `labels.csv`, then `label_2`, `confidence_2` and so on."""
        columns = {
            "id": self.ids,
            "label": self.labels,
            "confidence": self.confidence,
            "accepted": self.accepted,
            "ood_score": self.ood_score,
        }
        for rank in range(1, self.top_labels.shape[1]):
            columns[f"label_{rank + 1}"] = self.top_labels[:, rank]
            columns[f"confidence_{rank + 1}"] = self.top_confidence[:, rank]
        return columns

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns those columns as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.to_dict())
