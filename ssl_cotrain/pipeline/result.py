"""What `result.json` holds."""

import dataclasses
from pathlib import Path

from ssl_cotrain.storage.atomic import read_json, write_json
from ssl_cotrain.storage.workdir import (
    FORMAT_VERSION,
    LABELS_FILE,
    REPORT_FILE,
    RESULT_FILE,
    SUGGESTIONS_FILE,
    check_version,
)


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of a run. Rates are fractions, and None where the true labels are not known.

    Attributes:
        workdir: Where the run is.
        test_accuracy: The final model's.
        validation_accuracy: Likewise.
        pool_accuracy: The fraction of `labels.csv` that is correct.
        estimated_accuracy: An estimate of that, made without hidden labels.
        basic_accuracy: Test accuracy after the first round.
        pseudo_precision: The fraction of the accepted labels that is correct.
        pseudo_coverage: The fraction of the pool that is accepted.
        calibration_error: The expected gap between confidence and accuracy, on the test set, else
            the pool.
        calibrated_on: What the confidence was fitted to, if anything.
        precision_curve: The accuracy of the most confident 2%, 4%, ... 100% of the pool.
        test_duplicates: Test images that are also training images.
        labels: The number of labelled images.
        pool: The number of unlabelled images.
        steps: Training steps, without the pretext networks'.
        seconds: Over all the processes that worked on the run.
        devices: The number of devices that finished it.
        resumed_from_step: 0 if the run was never resumed.
        skipped: Pool images that could not be read.
        warnings: What to know before trusting the labels.
    """

    workdir: Path
    test_accuracy: float | None = None
    validation_accuracy: float | None = None
    pool_accuracy: float | None = None
    estimated_accuracy: float | None = None
    basic_accuracy: float | None = None
    pseudo_precision: float | None = None
    pseudo_coverage: float | None = None
    calibration_error: float | None = None
    calibrated_on: str | None = None
    precision_curve: list[float] | None = None
    test_duplicates: int | None = None
    labels: int = 0
    pool: int = 0
    steps: int = 0
    seconds: float = 0.0
    devices: int = 1
    resumed_from_step: int = 0
    skipped: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def format_metrics(self) -> dict[str, str]:
        """Returns the known rates as percentages, by display name."""
        rates = {
            "Test accuracy": self.test_accuracy,
            "Validation accuracy": self.validation_accuracy,
            "Pool accuracy": self.pool_accuracy,
            "Estimated pool accuracy": self.estimated_accuracy,
            "Accepted (coverage)": self.pseudo_coverage,
            "Correct among them (precision)": self.pseudo_precision,
            "Calibration error": self.calibration_error,
        }
        lines = {name: f"{value:.2%}" for name, value in rates.items() if value is not None}
        if self.estimated_accuracy is not None and not self.calibrated_on:
            lines["Estimated pool accuracy"] += " (not calibrated)"
        if self.test_duplicates:
            lines["Test accuracy"] += (
                f" ({self.test_duplicates} test images are also training images)"
            )
        return lines

    def __str__(self) -> str:
        if not (self.labels or self.steps):
            return (
                "There are no labels, so nothing was trained. Fill in correct_label in "
                f"{self.workdir / SUGGESTIONS_FILE}, and give that file to --labels."
            )
        lines = self.format_metrics() | {"Seconds": f"{self.seconds:.0f}"}
        lines |= {
            "Labels": str(self.workdir / LABELS_FILE),
            "Report": str(self.workdir / REPORT_FILE),
        }
        return "\n".join(f"{name:<32}{value}" for name, value in lines.items())


def write_result(result: Result) -> None:
    """Writes `result.json` in the result's workdir. Its keys are the documented field names."""
    fields = dataclasses.asdict(result)
    write_json(fields.pop("workdir") / RESULT_FILE, {**fields, "format_version": FORMAT_VERSION})


def read_result(workdir: Path) -> Result:
    """Reads a finished run's `result.json`."""
    fields = read_json(workdir / RESULT_FILE)
    check_version(fields.pop("format_version", None), workdir / RESULT_FILE)
    return Result(workdir, **fields)
