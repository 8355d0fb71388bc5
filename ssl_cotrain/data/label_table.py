"""Reads the entries of a table of labels, and finds the image that each names."""

import collections
import functools
import os
import posixpath
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.data.class_names import SKIP_ANSWER, get_class_key, is_missing_value
from ssl_cotrain.data.layout import POOL, find_split_token, parse_split_name
from ssl_cotrain.data.table_columns import (
    normalize_header,
    parse_flag,
    read_rows_and_columns,
)
from ssl_cotrain.data.table_formats import read_rows
from ssl_cotrain.errors import UserError, format_truncated_list

IdResolver = Callable[[str], list[int]]  # From a name to the indices of the ids that it may mean.

_PREDICTION_HEADERS = frozenset({"id", "label", "confidence"})
_MULTIPLE_LABELS_PATTERN = re.compile(r'\[.*,.*\]|\{".*\}|\d+( [\d.]+){2,}')
_URL_PATTERN = re.compile(r"[a-z][a-z0-9]+://|/data/(local-files/|upload/)")
_LOCAL_FILES_PREFIX = "/data/local-files/?d="
# Label Studio prefixes an upload's name with 8 random hex digits, and simplifies it as Django does.
_UPLOAD_PATTERN = re.compile(r"(?:.*/)?[0-9a-f]{8}-([^/]+)")


class Entry(NamedTuple):
    """A table's row.

    Attributes:
        line: Its number in the file.
        files: The cells that may name the image, the likeliest column first.
        label: As typed, or None if empty. In a review table this is `correct_label`.
        predicted: A review table's `label`.
        split: The split that a column such as `split` assigns, if any.
    """

    line: int
    files: tuple[str, ...]
    label: str | None
    predicted: str | None = None
    split: str | None = None

    @property
    def file(self) -> str:
        """The cell of the likeliest file column."""
        return self.files[0]


class LabelTable(NamedTuple):
    """A table of labels.

    Attributes:
        path: Its file.
        entries: Its rows.
        is_review: Whether it has the columns of `review.csv`.
        has_run_ids: Whether its names are known to be a run's ids, with their stages' prefixes.
    """

    path: Path
    entries: list[Entry]
    is_review: bool
    has_run_ids: bool = False


def parse_label(cell: str) -> str | None:
    """Returns None for a missing value such as `NA`, and `3` for the `3.0` that pandas writes."""
    return None if is_missing_value(cell) else _remove_decimal_zeros(cell)


def _remove_decimal_zeros(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def read_columns(path: Path, required: Sequence[str]) -> dict[str, list[str]]:
    """Returns the columns of a table that this package wrote, which must include `required`."""
    rows = read_rows(path, lambda rows: bool(rows) and set(required) <= set(rows[0].cells))
    header, *body = [row.cells for row in rows] or [[]]
    if not set(required) <= set(header) or any(len(cells) != len(header) for cells in body):
        raise UserError(
            f"{path} must have the columns {format_truncated_list(required)} in every row."
        )
    return {name: [cells[index] for cells in body] for index, name in enumerate(header)}


def _read_label(location: str, header: list[str], cells: list[str], indices: list[int]) -> str:
    if len(indices) == 1:
        label = _remove_decimal_zeros(cells[indices[0]])
    else:
        active = [index for index in indices if parse_flag(cells[index]) is not False]
        if not all(parse_flag(cells[index]) for index in active):
            raise UserError(f"{location}: one-hot columns must hold 0 or 1.")
        names = [header[index] for index in active]
        label = str(names) if len(names) > 1 else "".join(names)
    if _MULTIPLE_LABELS_PATTERN.fullmatch(label):
        raise UserError(f"{location}: an image must have one label, got {label:.80}.")
    return label


def read_table(path: Path) -> LabelTable:
    """Reads a table of labels in any supported format, or raises a `UserError`."""
    rows, columns = read_rows_and_columns(path)
    header = columns.header
    names = normalize_header(header)
    if _PREDICTION_HEADERS.issubset(names) and columns.predicted is None:
        raise UserError(
            f"{path} holds a model's predictions, which are not labels. Add a correct_label column "
            "for the rows that you have checked."
        )
    entries = []
    for line, cells in rows[columns.first_row :]:
        if cells == header:  # Two tables pasted together repeat the header.
            continue
        location = f"{path}, row {line}"
        if any(cells[len(header) :]):
            raise UserError(
                f"{location}: more cells than the header. Quote names that hold the delimiter."
            )
        cells = cells + [""] * len(header)
        predicted = "" if columns.predicted is None else cells[columns.predicted]
        split = None if columns.split is None else parse_split_name(cells[columns.split])
        entries.append(
            Entry(
                line,
                tuple(cells[index] for index in columns.files),
                _read_label(location, header, cells, columns.labels) or None,
                _remove_decimal_zeros(predicted) or None,
                None if split == POOL else split,
            )
        )
    return LabelTable(path, entries, columns.predicted is not None)


def _normalize_path(name: str) -> str:
    name = re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", name).strip())
    return posixpath.normpath(name.replace("\\", "/"))


def _list_tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _list_loose_forms(path: str) -> set[str]:
    tails = _list_tails(path.casefold())
    return {*tails, *(posixpath.splitext(tail)[0] for tail in tails)}


def _list_altered_forms(path: str) -> set[str]:
    """The name as Label Studio stores it, and a stem such as `007` as a spreadsheet saves it."""
    name = posixpath.basename(path).casefold()
    stem = posixpath.splitext(name)[0]
    simplified = re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
    return {simplified, get_class_key(stem)} if stem.isdigit() else {simplified}


def _decode_url(url: str) -> str:
    _, prefix, local_path = url.partition(_LOCAL_FILES_PREFIX)
    return urllib.parse.unquote(local_path if prefix else url.partition("?")[0])


def build_id_resolver(ids: Iterable[object], root: str = "") -> IdResolver:
    """Builds the lookup of images by the names that tables give them.

    An exact path wins. Then come the end of a path, a name without its extension or in another
    case, a longer path through `root`, a URL, and a name that an upload has altered.

    Args:
        ids: Relative paths or row numbers.
        root: The name of the directory that the paths are relative to.

    Returns:
        A function from a name to the indices of all ids that it may mean.
    """
    paths = [_normalize_path(str(image_id)) for image_id in ids]

    @functools.cache
    def build_index(list_forms: Callable[[str], Iterable[str]] | None) -> dict[str, list[int]]:
        index = collections.defaultdict(list)
        for position, path in enumerate(paths):
            for form in list_forms(path) if list_forms else [path]:
                index[form].append(position)
        return index

    def find_path(path: str) -> list[int]:
        return build_index(None).get(path) or build_index(_list_loose_forms).get(
            path.casefold(), []
        )

    def find_indices(name: str) -> list[int]:
        is_url = _URL_PATTERN.match(name)
        path = _normalize_path(_decode_url(name) if is_url else name)
        candidates = [path, f"/{path}".rpartition(f"/{root}/")[2]] if root else [path]
        for candidate in candidates + (_list_tails(path) if is_url else []):
            if indices := find_path(candidate):
                return indices
        upload = _UPLOAD_PATTERN.fullmatch(path)
        return build_index(_list_altered_forms).get((upload[1] if upload else path).casefold(), [])

    return find_indices


def resolve_relative_to_table(find: IdResolver, table: Path, directory: Path | None) -> IdResolver:
    """Returns `find`, but trying first the path relative to the table, if that lies in `directory`."""
    if directory is None:
        return find
    prefix, base = os.path.join(os.path.abspath(directory), ""), os.path.abspath(table.parent)

    def find_indices(name: str) -> list[int]:
        path = os.path.normpath(os.path.join(base, name.replace("\\", "/")))
        return (find(path.removeprefix(prefix)) if path.startswith(prefix) else []) or find(name)

    return find_indices


def _choose_file_column(entries: list[Entry], find: IdResolver) -> int:
    """Returns the first candidate column in which most names are found."""
    column_count = len(entries[0].files) if entries else 0
    for column in range(column_count if column_count > 1 else 0):
        if 2 * sum(bool(find(entry.files[column])) for entry in entries) >= len(entries):
            return column
    return 0


def resolve_entries(
    table: LabelTable,
    find: IdResolver,
    ids: Sequence[object],
    splits: Sequence[str] | None = None,
    is_strict: bool = True,
) -> list[tuple[int, Entry]]:
    """Finds the image of every entry that has a label.

    Args:
        table: The table.
        find: Looks up names among `ids`.
        ids: For messages.
        splits: Each image's split. With an entry's split or the table's name, it settles a name
            that occurs in several splits.
        is_strict: Whether a name that means no image, or several, is an error. Else it is left out.

    Returns:
        Pairs of an index into `ids` and an entry, whose `file` is the name that was found.
    """
    entries = [entry for entry in table.entries if entry.label is not None]
    column, (table_split, _) = _choose_file_column(entries, find), find_split_token(table.path.stem)
    matches, problems = [], []
    for entry in entries:
        name = entry.files[column]
        indices = find(name)
        if splits is not None and len(indices) > 1:
            indices = [i for i in indices if splits[i] == (entry.split or table_split)] or indices
        if len(indices) == 1:
            matches.append((indices[0], entry._replace(files=(name,))))
        elif not is_missing_value(str(entry.label)):
            candidates = format_truncated_list(ids[index] for index in indices)
            cause = f"could be {candidates}" if indices else "is not in the data"
            problems.append(f"row {entry.line}: {name!r} {cause}")
    if problems and is_strict:
        raise UserError(f"{table.path}, {format_truncated_list(problems)}.")
    return matches


def _is_deferring(entry: Entry) -> bool:
    return get_class_key(str(entry.label)) == SKIP_ANSWER or is_missing_value(str(entry.label))


def match_entries(table: LabelTable, find: IdResolver, ids: Sequence[object]) -> dict[int, Entry]:
    """Finds one entry for each image that a table labels. Two labels for one are an error.

    Args:
        table: The table.
        find: Looks up names among `ids`.
        ids: For messages.

    Returns:
        The entries by index into `ids`. A class takes precedence over `(skip)` and `NA`.
    """
    matched: dict[int, Entry] = {}
    problems = []
    for index, entry in resolve_entries(table, find, ids):
        other = matched.setdefault(index, entry)
        if other is entry or _is_deferring(entry):
            continue
        if _is_deferring(other):
            matched[index] = entry
        elif get_class_key(str(other.label)) != get_class_key(str(entry.label)):
            problems.append(
                f"rows {other.line} and {entry.line}: {entry.file!r} is both {other.label!r} and {entry.label!r}"
            )
    if problems:
        raise UserError(f"{table.path}, {format_truncated_list(problems)}.")
    return matched
