"""The report: findings and charts, saved as one page that needs no network, or chart by chart as images."""

import errno
import mmap
import os
import textwrap
import warnings
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import altair as alt
import jinja2
import vl_convert

from ...kernels.axes import suggest
from ...kernels.errors import BadInput, Unavailable
from ..db import OnDemand
from ..queries import ask
from ..store import Runs, Store, select
from ..store.fs import expanded, put
from . import rows as report_rows
from .charts import NAMES, SEARCH_NAMES, THINNED, Chart, charts
from .findings import Finding, find
from .overview import MAX_PROBLEMS, MAX_REASON, Overview
from .sample import sample

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

__all__ = ["LEADING_FINDINGS", "MAX_PROBLEMS", "MAX_REASON", "Report"]

ROWS_IN_MEMORY = 200_000  # the charts of more are drawn from a sample
LEADING_FINDINGS = 8  # for each GPU; the rest fold away

_VEGA_LITE = ".".join(alt.VEGALITE_VERSION.split(".")[:2])  # the renderer must be the one Altair writes for
_V8_BYTES = 65 * 2**30  # of addresses, not of memory
_NO_ROOM = (
    "charts are made with V8, which reserves 65 GiB of address space, and this process may not have that "
    "much; raise `ulimit -v`, or make the report on another machine"
)


@dataclass(frozen=True)
class Report:
    IMAGE_SUFFIXES = (".png", ".svg", ".pdf")  # such a file holds one chart

    findings: list[Finding]
    charts: dict[str, Chart]
    rows: OnDemand = OnDemand()  # noqa: RUF009 (a descriptor)
    overview: Overview | None = None  # by default, that of `rows`

    @classmethod
    def of(cls, store: Store, runs: Runs, where: str | None) -> "Report":
        chosen = select(store, runs)

        def question(connection: "Connection") -> "Report":
            count = report_rows.define(connection, where)
            if count > ROWS_IN_MEMORY:
                found, rows = find(connection), partial(report_rows.read, store, chosen, where)
                return cls(found, charts(*sample(connection, count)), rows, Overview.of(connection))
            rows = report_rows.frame(connection)
            with report_rows.as_view(rows) as held:
                return cls(find(held), charts(rows), rows, Overview.of(held))

        return ask(chosen, question, where=where)

    @property
    def row_count(self) -> int:
        return sum(self._overview().counts.values())

    def save(self, path: str | Path, chart: str | None = None) -> None:
        """Writes the page to `.html`, or one chart, by default the first, to `.png`, `.svg` or `.pdf`."""
        path = expanded(path)
        kind = path.suffix.lower()
        if kind in self.IMAGE_SUFFIXES:
            content = self.image(chart, kind[1:])
        elif kind not in (".html", ".htm"):
            raise BadInput(f"cannot tell what to write to {path}; end its name in .html, .png, .svg or .pdf")
        elif chart:
            raise BadInput(f"the page holds every chart; to save one, write to {chart}.png, .svg or .pdf")
        else:
            content = self.html().encode()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            put(path.resolve(), content, f".{path.name}.{os.getpid()}.tmp")
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
            raise (Unavailable if is_full else BadInput)(f"cannot write {path}: {error.strerror}") from None

    def image(self, name: str | None, kind: str) -> bytes:
        chart = self._chart(name)
        if not _v8_fits():
            raise Unavailable(_NO_ROOM)
        title = {"text": chart.title, "subtitle": textwrap.wrap(chart.caption, 170), "subtitleFontSize": 12}
        spec = {**chart.spec, "title": title, "padding": 16}
        if kind == "svg":
            return vl_convert.vegalite_to_svg(spec, _VEGA_LITE, allowed_base_urls=[]).encode()
        if kind == "pdf":
            return vl_convert.vegalite_to_pdf(spec, _VEGA_LITE, allowed_base_urls=[])
        return vl_convert.vegalite_to_png(spec, _VEGA_LITE, scale=2, allowed_base_urls=[])

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        can_draw = bool(self.charts) and _v8_fits()
        if self.charts and not can_draw:
            warnings.warn(f"the page has its findings and tables only: {_NO_ROOM}", stacklevel=2)
        return environment.get_template("page.html.j2").render(
            **vars(overview := self._overview()),
            choices=overview.choices,
            thinned=THINNED,
            findings=self.findings,
            leading=LEADING_FINDINGS,
            charts=list(self.charts.values()) if can_draw else [],
            no_room=self.charts and not can_draw and _NO_ROOM,
            vega=can_draw and vl_convert.javascript_bundle(vl_version=_VEGA_LITE),  # pyright: ignore[reportCallIssue]
        )

    def _overview(self) -> Overview:
        if self.overview:
            return self.overview
        with report_rows.as_view(self.rows) as connection:
            return Overview.of(connection)

    def _chart(self, name: str | None) -> Chart:
        if not self.charts:
            raise BadInput("these rows give no chart")
        if name and name not in (names := NAMES + SEARCH_NAMES):
            raise BadInput(f"there is no chart {name!r}{suggest(name, names)}")
        if name and name not in self.charts:
            raise BadInput(f"these rows give no {name} chart; they give {', '.join(self.charts)}")
        return self.charts[name or next(iter(self.charts))]


@cache
def _v8_fits() -> bool:
    """V8 aborts the process if it cannot reserve its heap, so that is tried first. It keeps the heap."""
    try:
        mmap.mmap(-1, _V8_BYTES, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True
