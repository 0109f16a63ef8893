"""The report as one HTML file that loads nothing else."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from spillover import __version__
from spillover.report.cautions import warnings
from spillover.report.facts import provenance
from spillover.report.focus import Focus
from spillover.report.layout import Section
from spillover.report.outline import leading_tables, opening
from spillover.report.results import Results
from spillover.report.statistics import Array
from spillover.report.wording import visible


def document(focus: Focus, sections: Sequence[Section]) -> str:
    return _render(
        "page.html",
        focus,
        sections=sections,
        provenance=list(provenance(focus)),
        version=__version__,
    )


def notebook_view(results: Results) -> str:
    """The finding and the tables behind it."""
    focus = Focus(results)
    return _render("notebook.html", focus, tables=leading_tables(focus))


def _render(template: str, focus: Focus, **values: Any) -> str:
    values |= {"finding": opening(focus), "warnings": warnings(focus), "manifest": focus.manifest}
    return _templates().get_template(template).render(values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spillover.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _data_url, "png": _png}
    return environment


def _printable(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _png(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()
