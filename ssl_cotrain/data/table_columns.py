"""Finds the header of a table of labels, and which columns hold the files and the labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.data.image_directory import IMAGE_SUFFIXES, get_suffix
from ssl_cotrain.data.table_formats import TableRow, read_rows
from ssl_cotrain.errors import UserError, format_truncated_list

# Headers without case and punctuation, in order of preference.
_FILE_HEADERS = (
    *("filepath", "imagepath", "path", "filename", "file", "imagename", "imagefile", "image"),
    *("img", "photo", "picture", "imageid", "imgpath", "imgname", "fname"),
    *("name", "id", "row"),  # Beside another of these, an `id` usually numbers the rows.
)
_REVIEW_HEADER = "correctlabel"
_LABEL_HEADERS = (
    *(_REVIEW_HEADER, "label", "labels", "classname", "class", "category", "choice"),
    *("target", "species", "y"),
)
_WEAK_LABEL_HEADERS = ("target", "species", "y")  # These may also name one class or a coordinate.
_SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage", "dataset")
_NON_LABEL_PATTERN = re.compile(
    r"|unnamed\d*|index|idx|no|text|captions?|prompt|description|notes?|remarks?|comments?|url|source|licen[cs]e"
    r"|author|annotator|.*(?:date|time|width|height|size)|createdat|updatedat|annotationid|fold|(?:lesion|patient|user)id"
)
_MAX_TITLE_ROWS, _SAMPLE_ROWS = 20, 200
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_FLAG_NAMES = {"": False, "false": False, "true": True}


class MissingColumnsError(UserError):
    """A table has no recognizable file column or label column."""


class TableColumns(NamedTuple):
    """A header's cells, the index of the first row of data, and column indices by role."""

    header: list[str]
    first_row: int
    files: list[int]
    labels: list[int]  # Several if they are one-hot.
    predicted: int | None = None
    split: int | None = None


def _names_image(cell: str) -> bool:
    return (
        get_suffix(cell) in IMAGE_SUFFIXES or get_suffix(cell.partition("?")[0]) in IMAGE_SUFFIXES
    )


def normalize_header(cells: list[str]) -> list[str]:
    """Returns the cells without case and punctuation."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _find_headers(names: list[str], headers: Sequence[str]) -> list[int]:
    return [names.index(header) for header in headers if header in names]


def _is_counter(cells: list[str]) -> bool:
    return cells in ([str(n + start) for n in range(len(cells))] for start in (0, 1))


def _find_file_columns(names: list[str], columns: list[list[str]]) -> list[int]:
    """Columns that hold file names take precedence over those that only have a fitting header."""
    named = _find_headers(names, _FILE_HEADERS)
    with_suffix = [
        index
        for index in dict.fromkeys([*named, *range(len(names))])
        if 2 * sum(map(_names_image, columns[index])) > sum(map(bool, columns[index]))
    ]
    return with_suffix or named


def parse_flag(cell: str) -> bool | None:
    """Returns the value of a one-hot cell, or None if it is neither 0 nor 1. An empty one is 0."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _FLAG_NAMES.get(cell.lower())


def _is_binary(cells: list[str]) -> bool:
    """A few other cells do not make a one-hot column the label column; their rows are rejected."""
    flags = [parse_flag(cell) for cell in cells if cell]
    return 2 * flags.count(None) < len(flags)


def _find_label_columns(names: list[str], columns: list[list[str]], files: list[int]) -> list[int]:
    used = {*files, *_find_headers(names, (*_FILE_HEADERS, *_SPLIT_HEADERS))}
    named = [index for index in _find_headers(names, _LABEL_HEADERS) if index not in files]
    if "x" in names and names.index("x") not in files:
        named = [index for index in named if names[index] != "y"]
    binary = [
        index
        for index, name in enumerate(names)
        if name and index not in files and _is_binary(columns[index])
        and not (index in used and _is_counter(columns[index]))
    ]  # fmt: skip
    rows = zip(*(columns[index] for index in binary), strict=True)
    active_counts = {sum(parse_flag(cell) is not False for cell in row) for row in rows}
    is_one_hot = len(binary) > 1 and active_counts == {1}
    if named:
        is_class_name = all(i in binary and names[i] in _WEAK_LABEL_HEADERS for i in named)
        has_unlabeled_rows = len(binary) > 2 and active_counts == {0, 1}
        return binary if is_class_name and (is_one_hot or has_unlabeled_rows) else named[:1]
    remaining = [
        index
        for index, name in enumerate(names)
        if index not in used and not _NON_LABEL_PATTERN.fullmatch(name)
    ]
    textual = [
        index
        for index in remaining
        if index not in binary
        and not all(_NUMBER_PATTERN.fullmatch(c) for c in columns[index] if c)
    ]
    if textual:
        return textual if len(textual) == 1 and not is_one_hot else []
    return binary if len(binary) > 1 else remaining if len(remaining) == 1 else []


def _find_columns_below(rows: list[TableRow], header_index: int) -> TableColumns | None:
    names = normalize_header(rows[header_index].cells)
    sample = rows[header_index + 1 : header_index + 1 + _SAMPLE_ROWS]
    cells = [
        row.cells + [""] * len(names) for row in sample if row.cells != rows[header_index].cells
    ]
    columns = [[row[index] for row in cells] for index in range(len(names))]
    files = _find_file_columns(names, columns)
    labels = _find_label_columns(names, columns, files) if files else []
    if not labels:
        return None
    is_review = names[labels[0]] == _REVIEW_HEADER and "label" in names
    splits = [index for index in _find_headers(names, _SPLIT_HEADERS) if index not in labels]
    predicted = names.index("label") if is_review else None
    return TableColumns(
        rows[header_index].cells,
        header_index + 1,
        files,
        labels,
        predicted,
        next(iter(splits), None),
    )


def _find_columns(rows: list[TableRow]) -> TableColumns | None:
    first_rows = rows[:_MAX_TITLE_ROWS]
    first_image = next(
        (i for i, row in enumerate(first_rows) if any(map(_names_image, row.cells))), None
    )
    for index, row in enumerate(first_rows[:first_image]):
        names = set(normalize_header(row.cells))
        is_header = names & set(_FILE_HEADERS) or index + 1 == first_image
        if is_header and (columns := _find_columns_below(rows, index)):
            # Above the header, a title may hold a word such as "image" too.
            has_label_header = names & set(_LABEL_HEADERS)
            if has_label_header or first_image is None or index + 1 == first_image:
                return columns
    # Without a header, two columns can still be told apart by the files' extensions.
    for index, (_, cells) in enumerate(first_rows):
        if len(cells) == 2 and _names_image(cells[0]) != _names_image(cells[1]):
            header = normalize_header(rows[first_image - 1].cells) if first_image else []
            file = int(_names_image(cells[1]))
            if (
                len(header) == 2
                and header[1 - file]
                and _NON_LABEL_PATTERN.fullmatch(header[1 - file])
            ):
                return None
            if any(row.cells[1 - file : 2 - file] not in ([], [""]) for row in rows[index:]):
                return TableColumns(["", ""], index, [file], [1 - file])
    return None


def read_rows_and_columns(path: Path) -> tuple[list[TableRow], TableColumns]:
    """Returns a table's rows and columns, or raises a `MissingColumnsError`."""
    rows = read_rows(path, lambda rows: _find_columns(rows) is not None)
    if not (columns := _find_columns(rows)):
        header = max((row.cells for row in rows[:_MAX_TITLE_ROWS]), key=len, default=[])
        raise MissingColumnsError(
            f"{path} needs a header row with a `file` column and a `label` column. Its columns "
            f"are: {format_truncated_list(header, _MAX_TITLE_ROWS) or 'none'}."
        )
    return rows, columns
