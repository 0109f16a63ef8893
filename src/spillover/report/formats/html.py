"""The report as one HTML file that loads nothing else."""

import base64
import io
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from spillover import __version__
from spillover.analysis.results import Results
from spillover.analysis.statistics import Array
from spillover.report.cautions import warnings
from spillover.report.document import Section
from spillover.report.outline import leading_tables, opening
from spillover.report.run import ReportedRun
from spillover.support.wording import visible


def document(run: ReportedRun, sections: Sequence[Section]) -> str:
    return _render(
        "page.html",
        run,
        sections=sections,
        provenance=list(_provenance(run)),
        version=__version__,
        kind=run.kind,
    )


def notebook_view(results: Results) -> str:
    """The finding and the tables behind it."""
    run = ReportedRun.of(results)
    return _render("notebook.html", run, tables=leading_tables(run))


def _render(template: str, run: ReportedRun, **values: Any) -> str:
    values |= {"finding": opening(run), "warnings": warnings(run), "manifest": run.manifest}
    return _templates().get_template(template).render(values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spillover.report.formats"),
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


def _provenance(run: ReportedRun) -> Iterator[tuple[str, str]]:
    """What else someone who repeats the run would need to know."""
    manifest = run.manifest
    yield "Data", f"{manifest.data.source}; hash {manifest.data.fingerprint}"
    for model in manifest.models:
        size = "{} × {} input".format(*model.input_size)
        yield (
            model.name,
            "; ".join(filter(None, [size, model.training, f"hash {model.fingerprint}"])),
        )
    attacks = [record for record in manifest.sets if record.kind == "attack"]
    yield from dict.fromkeys((s.attack, s.recipe) for s in attacks if s.recipe)
    yield from dict.fromkeys(
        (f"Crafting on {s.surrogate}", s.acceleration) for s in attacks if s.acceleration
    )
    if manifest.device:
        yield "Device", manifest.device
    if manifest.libraries:
        yield "Libraries", ", ".join(map(" ".join, manifest.libraries.items()))
