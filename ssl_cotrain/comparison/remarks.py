"""Remarks that keep a reader from drawing a false conclusion from a comparison."""

import collections
from collections.abc import Sequence

from ssl_cotrain.builders.method_builder import build_criterion
from ssl_cotrain.comparison.grid import Run
from ssl_cotrain.comparison.ineffective_keys import uses_config_threshold
from ssl_cotrain.comparison.records import RunOutcome
from ssl_cotrain.configuration.setting import DefaultThreshold
from ssl_cotrain.pipeline.run_plan import resolve_config


def describe_threshold_scales(runs: Sequence[Run]) -> list[str]:
    """Returns a warning for each varied criterion whose threshold may be meant for another scale."""
    warnings = []
    for run in runs:
        names = {variant.key: variant.name for variant in run.cell.variants}
        if "select.criterion" not in names or "select.threshold" in names:
            continue
        config = resolve_config(run.config, combine=False)
        if not uses_config_threshold(config):
            continue
        own_threshold = build_criterion(config.select).threshold
        usage = f"{names['select.criterion']} uses select.threshold={config.select.threshold:g}"
        if own_threshold is None and not isinstance(config.select.criterion, str):
            warnings.append(
                f"{usage}, as if its scores were probabilities. If they are not, give it "
                "Criterion(threshold=...), or compare at equal coverage with select.top_share."
            )
        elif own_threshold is not None and not isinstance(
            run.config.select.threshold, DefaultThreshold
        ):
            warnings.append(
                f"{usage}, as the config sets, but its scores have a scale of their own, on which "
                f"its default is {own_threshold:g}."
            )
    return list(dict.fromkeys(warnings))


def _describe_identical_results(outcomes: Sequence[RunOutcome]) -> list[str]:
    """Returns a remark for each config and varied key whose values all gave identical results."""
    groups = collections.defaultdict(list)
    for outcome in outcomes:
        cell = outcome.run.cell
        if measurement := outcome.measurement:
            metrics = {k: v for k, v in measurement.metrics.items() if k != "seconds"}
            for variant in cell.variants:
                other_variants = tuple(other for other in cell.variants if other != variant)
                group = cell.config_name, variant.key, other_variants, outcome.run.seed
                groups[group].append((metrics, measurement.precision_curve))
    is_identical: dict[tuple[str, str], bool] = collections.defaultdict(lambda: True)
    for (config_name, key, *_), results in groups.items():
        if len(results) > 1:
            is_identical[config_name, key] &= results.count(results[0]) == len(results)
    return [
        f"In {config_name}, every value of {key} gave identical results: it may have no effect there."
        for (config_name, key), identical in is_identical.items()
        if identical
    ]


def describe_outcomes(outcomes: Sequence[RunOutcome], include_warnings: bool) -> list[str]:
    """Returns remarks on outdated runs, on keys without effect, and optionally the runs' warnings."""
    remarks = [
        f"{outcome.run} was trained with an earlier release's definition of "
        f"{outcome.run.config.base!r}. Choose another workdir to use the current one."
        for outcome in outcomes
        if outcome.has_outdated_definition
    ]
    for outcome in outcomes:
        if include_warnings and outcome.measurement:
            remarks += outcome.measurement.warnings
    return [*dict.fromkeys(remarks), *_describe_identical_results(outcomes)]
