"""Turns a config's `data` section into a `Dataset`, on top of the data of a source run."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from ssl_cotrain.data import sources
from ssl_cotrain.data.class_names import parse_classes
from ssl_cotrain.data.description import describe_data
from ssl_cotrain.data.image_decoding import Shape
from ssl_cotrain.data.image_directory import HIDDEN_ENTRIES, format_ignored
from ssl_cotrain.data.label_store import LABEL_STORE_FILE, LabelStore, read_label_store
from ssl_cotrain.data.label_table import LabelTable, read_table
from ssl_cotrain.data.listing import SplitListings
from ssl_cotrain.data.loading import DataRequest, LoadedData, build_class_index, load_dataset
from ssl_cotrain.data.splits import BenchmarkSplit
from ssl_cotrain.data.stages import (
    BENCHMARK_KEYS,
    Layout,
    ListedStage,
    Stage,
    assign_prefix,
    list_stage,
)
from ssl_cotrain.data.stored_data import StoredData, read_stored_data, write_data
from ssl_cotrain.errors import UserError, format_truncated_list

__all__ = ["LoadedData", "describe_data", "load_data", "open_data", "write_data"]

log = logging.getLogger(__name__)

_DIGITS_NUM_LABELS = 50


def _is_same_source(stage: Stage, source: str) -> bool:
    has_same_name = os.path.basename(stage.source) == os.path.basename(source)
    return stage.source == source or (has_same_name and sources.is_source_missing(stage.source))


def _build_stage(config: ConfigDict, previous: Sequence[Stage]) -> Stage:
    """Returns the stage that the config describes. A known source is read as it was before."""
    data = config.data
    source = sources.resolve_source_path(data.source)
    values = {field: data[key] for field, key in BENCHMARK_KEYS.items() if field != "num_labels"}
    options = BenchmarkSplit(config.seed, **values)
    default_num_labels = _DIGITS_NUM_LABELS if source == sources.DIGITS else 0
    num_labels = default_num_labels if data.num_labels is None else data.num_labels
    stage = Stage(source, benchmark=dataclasses.replace(options, num_labels=num_labels))
    if known := next((s for s in reversed(previous) if _is_same_source(s, source)), None):
        # Labels that were hidden stay hidden, unless the config asks for another split.
        is_redrawn = options.is_active or data.num_labels not in (None, known.benchmark.num_labels)
        stage = known._replace(source=source, benchmark=(stage if is_redrawn else known).benchmark)
    return stage._replace(test=sources.resolve_source_path(data.test)) if data.test else stage


def _merge_repeated_stages(stages: list[Stage]) -> list[Stage]:
    """Of stages that read the same training images in the same way, keeps the first."""
    merged: dict[object, Stage] = {}
    for stage in stages:
        key = stage.source, stage.benchmark.is_active and stage.benchmark
        first = merged.setdefault(key, stage)
        merged[key] = first._replace(test=stage.test or first.test)
    return list(merged.values())


def _check_no_labels_dropped(tables: list[LabelTable]) -> None:
    """Without `--from`, a run's review table would be trained on without that run's other tables."""
    if not all(table.is_review for table in tables):
        return
    paths = {os.path.abspath(table.path) for table in tables}
    for workdir in dict.fromkeys(table.path.parent for table in tables):
        if (workdir / LABEL_STORE_FILE).exists():
            records = read_label_store(workdir).records
            if omitted := sorted({r.source for r in records if r.is_from_table} - paths):
                raise UserError(
                    f"The run in {workdir} also had the labels of {format_truncated_list(omitted)}. "
                    f"Add --from={workdir} to keep them, or give those tables too."
                )


def open_data(
    config: ConfigDict, start_from: Path | None = None, source: SplitListings | None = None
) -> DataRequest:
    """Lists a run's images and reads its tables. No image is decoded.

    Args:
        config: Its `data` section and its seed are read.
        start_from: The workdir of the run whose data this one builds on.
        source: Images and labels, in place of those of `data.source`.

    Returns:
        The input of `load_data`.
    """
    stored = read_stored_data(start_from) if start_from else StoredData((), LabelStore())
    labels = config.data.labels
    paths = dict.fromkeys(filter(None, [labels] if isinstance(labels, str) else labels))
    tables = [read_table(Path(path).expanduser()) for path in paths]
    if start_from is None:
        _check_no_labels_dropped(tables)
    declared_classes = parse_classes(config.data.classes)
    current = _build_stage(config, stored.stages)
    if source:
        return DataRequest([ListedStage(current, source, {})], 0, True, tables, declared_classes)

    missing_sources = [s.source for s in stored.stages if sources.is_source_missing(s.source)]
    if current.source in missing_sources:
        raise UserError(
            f"The data of {start_from} has moved: {current.source} no longer exists. Give its new location as DATA."
        )
    previous = _merge_repeated_stages([s for s in stored.stages if s.source not in missing_sources])
    stages = _merge_repeated_stages([*previous, current])
    listed: list[ListedStage] = []
    for index, stage in enumerate(stages):
        if stage.test and sources.is_source_missing(stage.test) and not config.data.test:
            raise UserError(
                f"The test set of {start_from} has moved: {stage.test} no longer exists. Give --test again."
            )
        if stage.test and sources.is_source_missing(stage.test) and stage.source != current.source:
            stage = stage._replace(test="")
        stage = stage._replace(has_class_list=stage.has_class_list or bool(declared_classes))
        classes = build_class_index(stored.store, list(declared_classes), stage.has_class_list)
        if index < len(previous) or any(other.source == stage.source for other in previous):
            listed.append(list_stage(stage, classes))
        else:
            follows_table = any(other.layout != Layout.CLASSES for other in stored.stages)
            listed.append(assign_prefix(list_stage(stage, classes, tables, follows_table), listed))
    current_index = max(i for i, stage in enumerate(stages) if stage.source == current.source)
    has_new_stage = len(stages) > len(previous)
    return DataRequest(
        listed,
        current_index,
        has_new_stage,
        tables,
        declared_classes,
        stored.store,
        missing_sources,
    )


def load_data(request: DataRequest, shape: Shape) -> LoadedData:
    """Decodes the listed images to `shape`, labels them, and logs what is left out."""
    data = load_dataset(request, tuple(shape))
    data.dataset.validate_classes()
    for source in request.missing_sources:
        log.warning(
            "%s no longer exists. Its labelled images were found elsewhere; its other images may be missing.",
            source,
        )
    for message in format_ignored(data.ignored | {HIDDEN_ENTRIES: []}):
        log.warning("%s", message)
    return data
