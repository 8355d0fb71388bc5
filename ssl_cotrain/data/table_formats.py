"""Reads the cells of a table file, whatever its format."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import Json
from ssl_cotrain.data.class_names import normalize_class_name
from ssl_cotrain.data.image_directory import IMAGE_SUFFIXES
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import limits
from ssl_cotrain.storage.csv_table import FORMULA_PATTERN

_DELIMITERS = ",;\t|"
_PREVIEW_CHARACTERS = 2**16
_IMAGE_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
# Both the path and the label of a `path label` line may hold spaces.
_PATH_AND_LABEL_PATTERN = re.compile(rf"(.*?(?:{_IMAGE_SUFFIX}))(?:\s+(.*))?", re.IGNORECASE)
_SWALLOWED_ROW_PATTERN = re.compile(
    rf"[\r\n].*(?:{_IMAGE_SUFFIX})\b|[\r\n]\w+[,;]\w", re.IGNORECASE
)


class TableRow(NamedTuple):
    """A row that is not empty, with the number of its first line in the file."""

    line: int
    cells: list[str]


RowPredicate = Callable[[list[TableRow]], bool]


def _format_cell(value: object) -> str:
    if isinstance(value, list) and len(value) <= 1:
        return _format_cell(value[0] if value else None)
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():  # Spreadsheets store every number so.
        value = int(value)
    cell = "" if value is None else str(value)
    cell = cell.strip() if cell.isascii() else normalize_class_name(cell)
    return cell[1:].strip() if cell.startswith("'") and FORMULA_PATTERN.match(cell) else cell


def _make_rows(numbered_rows: Iterable[tuple[int, Iterable[object]]]) -> list[TableRow]:
    rows = (TableRow(line, list(map(_format_cell, values))) for line, values in numbered_rows)
    return [row for row in rows if any(row.cells)]


def _check_quotes(path: Path, line: int, lines: list[str], delimiter: str) -> None:
    """Raises a `UserError` if a record spans lines only because a quote is not closed."""
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        is_closed = len(lines) == 1 and lines[0].count('"') % 2 == 0
    else:
        is_closed = not any(map(_SWALLOWED_ROW_PATTERN.search, cells))
    if not is_closed:
        raise UserError(f"{path}, line {line}: a quote is opened and not closed.")


def _parse_delimited(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline="").readlines()
    # Strict mode would also reject a harmless space after a closing quote.
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if reader.line_num > start + 1 or reader.line_num == len(lines):
                _check_quotes(path, start + 1, lines[start : reader.line_num], delimiter)
            yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {start + 1}: {error}. Is a quote not closed?") from error


def _split_on_whitespace(line: str) -> list[str]:
    match = _PATH_AND_LABEL_PATTERN.fullmatch(line.strip())
    return list(match.groups("")) if match else line.split()


def _read_delimited(path: Path, has_columns: RowPredicate) -> list[TableRow]:
    text = path.read_bytes().decode("utf-8-sig")
    preview = text[:_PREVIEW_CHARACTERS].splitlines()
    for delimiter in _DELIMITERS:
        # Line by line, so that an unclosed quote cannot hide the columns.
        rows = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in preview
        )
        if has_columns(_make_rows(enumerate(rows))):
            return _make_rows(_parse_delimited(path, text, delimiter))
    if has_columns(_make_rows(enumerate(map(_split_on_whitespace, preview)))):
        return _make_rows(enumerate(map(_split_on_whitespace, text.splitlines()), 1))
    if preview and all(
        re.fullmatch(r"\s*([^\s,;|]+\s+[^\s,;|]+\s*)?", line) for line in preview[:-1] or preview
    ):
        pairs = enumerate(map(str.split, text.splitlines()), 1)  # The names have no extension.
        return _make_rows([(0, ["file", "label"]), *pairs])
    delimiter = max(_DELIMITERS, key="".join(preview[:2]).count)
    return _make_rows(_parse_delimited(path, text, delimiter))


def _make_rows_from_records(records: list[tuple[int, Json]]) -> list[TableRow]:
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = ((line, map(record.get, header)) for line, record in records)
    return _make_rows([(0, header), *rows])


def _flatten_record(record: Json) -> list[Json]:
    """Returns a flat record as it is, and a Label Studio task as one record for each choice."""
    if not isinstance(record, dict):
        raise ValueError(f"expected objects with a file and a label, got {record!r:.60}")
    if not isinstance(data := record.get("data"), dict):
        return [record]
    # A task's `predictions` are a model's, and `label` in its data may be one too.
    files = {key: value for key, value in data.items() if key not in ("label", "confidence")}
    choices = [
        result.get("value", {}).get("choices")
        for annotation in record.get("annotations", [])
        if not annotation.get("was_cancelled")
        for result in annotation.get("result", [])
    ]
    return [files | {"label": choice} for choice in list(filter(None, choices)) or [None]]


def _read_json(path: Path) -> list[TableRow]:
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        content = json.loads(text)
        if isinstance(content, dict):
            content = [{"file": name, "label": label} for name, label in content.items()]
        records = list(enumerate(content, 1))
    else:
        records = []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                records += [(number, json.loads(line))] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number}: {error.msg}") from error
    flat_records = [(line, flat) for line, record in records for flat in _flatten_record(record)]
    return _make_rows_from_records(flat_records)


def _read_workbook(path: Path, has_columns: RowPredicate) -> list[TableRow]:
    import python_calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.check_limit(f"The unpacked size of {path} in bytes", size, limits.WORKBOOK_BYTES)
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = {}
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                first_line = sheet.start[0] + 1 if sheet.start else 1
                sheets[name] = _make_rows(enumerate(sheet.to_python(), first_line))
    except python_calamine.CalamineError as error:
        raise ValueError(error) from error
    names = [name for name, rows in sheets.items() if has_columns(rows)]
    if len(names) > 1:
        raise UserError(f"{path} has labels on several sheets, {names}. Save each as its own file.")
    return sheets[names[0]] if names else next(iter(sheets.values()), [])


def _read_parquet(path: Path) -> list[TableRow]:
    import pyarrow.parquet

    return _make_rows_from_records(list(enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1)))


def _read_label_array(path: Path) -> list[TableRow]:
    labels = np.load(path, mmap_mode="r")
    rows = enumerate(labels.reshape(len(labels), -1).tolist())
    return _make_rows_from_records([(i, {"row": i, "label": label}) for i, label in rows])


def read_rows(path: Path, has_columns: RowPredicate) -> list[TableRow]:
    """Reads a table as text cells.

    Args:
        path: JSON, JSON Lines, a workbook, Parquet or `.npy` by its extension; else UTF-8 text.
        has_columns: Tells from the first rows whether a delimiter or a sheet is the right one.

    Returns:
        The rows that are not empty. A format that names its fields gives those names as a row.
    """
    suffix = path.suffix.lower()
    try:
        limits.check_limit(f"The size of {path} in bytes", path.stat().st_size, limits.TABLE_BYTES)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _read_json(path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _read_workbook(path, has_columns)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix == ".npy":
            return _read_label_array(path)
        return _read_delimited(path, has_columns)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    except (ValueError, TypeError, AttributeError, EOFError, RecursionError, csv.Error) as error:
        raise UserError(f"{path} is not a readable table of labels: {error}.") from error
