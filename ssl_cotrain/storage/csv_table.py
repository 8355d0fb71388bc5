"""Writes CSV files in which a spreadsheet treats no cell as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ssl_cotrain.errors import UserError
from ssl_cotrain.storage.atomic import write_text

FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@\t\r]")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return (
        f"'{text}" if FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text
    )


def format_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        map(_format_cell, row) for lines in ([header], rows) for row in lines
    )
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    write_text(path, format_csv(header, rows))


def format_records(records: Sequence[dict[str, Any]]) -> str:
    header = list(dict.fromkeys(key for record in records for key in record))
    return format_csv(header, ([record.get(key) for key in header] for record in records))


def read_records(path: Path) -> list[dict[str, str]]:
    """The rows of a table that `records_to_csv` made, as text."""
    try:
        return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def format_text_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Aligned columns for a terminal."""
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
