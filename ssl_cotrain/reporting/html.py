"""Writes a self-contained HTML page. All text is escaped, and the page has no script."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from ssl_cotrain.storage.atomic import write_text

_THUMBNAIL_SIDE = 96
# The audit follows the list of figures. Escaped text cannot contain these tags.
_AUDIT_SECTION_PATTERN = re.compile(r'</dl>(<section id="audit">.*?</section>)?', re.DOTALL)


class Plot(NamedTuple):
    """A titled SVG file."""

    title: str
    svg: bytes


class Thumbnail(NamedTuple):
    """An image as `[height, width, channels]` uint8. For a vector, only the text is shown."""

    pixels: np.ndarray
    caption: str
    name: str


class Gallery(NamedTuple):
    """Rows of thumbnails, each with a heading. A gallery without rows is omitted."""

    title: str
    caption: str
    rows: Sequence[tuple[str, Sequence[Thumbnail]]]


class Table(NamedTuple):
    """A titled table."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


def _make_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _encode_thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(np.array(pixels if pixels.shape[2] == 3 else pixels[..., 0]))
    image_format = "jpeg" if max(image.size) > _THUMBNAIL_SIDE else "png"
    image.thumbnail((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
    file = io.BytesIO()
    image.save(file, image_format)
    return _make_data_uri(file.getvalue(), image_format)


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True
    )
    environment.filters |= {
        "encode_thumbnail": _encode_thumbnail,
        "encode_svg": lambda content: _make_data_uri(content, "svg+xml"),
    }
    return environment.get_template(name)


def write_page(
    path: Path,
    title: str,
    *,
    introduction: str = "",
    figures: Mapping[str, str] | None = None,
    warnings: Sequence[str] = (),
    tables: Sequence[Table] = (),
    plots: Sequence[Plot] = (),
    galleries: Sequence[Gallery] = (),
    appendix: Sequence[Table] = (),
) -> None:
    """Writes a report.

    Args:
        path: The HTML file.
        title: The page's heading.
        introduction: The paragraph below it.
        figures: Headline values by name.
        warnings: Highlighted paragraphs.
        tables: Tables before the plots.
        plots: Figures.
        galleries: Images after the plots.
        appendix: Tables at the end.
    """
    page = _load_template("page.html").render(
        title=title,
        introduction=introduction,
        figures=figures or {},
        warnings=warnings,
        tables=tables,
        plots=plots,
        galleries=galleries,
        appendix=appendix,
    )
    write_text(path, page)


def replace_audit_section(path: Path, table: Table, warnings: Sequence[str]) -> None:
    """Puts an audit into the report at `path`, in place of any earlier one."""
    section = _load_template("audit_section.html").render(table=table, warnings=warnings)
    page = path.read_text(encoding="utf-8")
    write_text(path, _AUDIT_SECTION_PATTERN.sub(lambda _: f"</dl>{section}", page, count=1))
