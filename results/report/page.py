"""The report: findings and charts, saved as one page that needs no network, or chart by chart as images."""

import mmap
import textwrap
import warnings
from collections import Counter
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import altair as alt
import jinja2
import vl_convert

from ...kernels.axes import suggest
from ...kernels.errors import BadInput, Unavailable
from ..db import Connection, fetch
from ..descriptions import by_status, counted, describe
from ..queries import ask
from ..store.fs import expanded, save_output
from ..store.runs import StoredRun
from ..store.schema import arrow_schema
from .charts import KINDS, THINNED, Chart, charts
from .findings import findings
from .rows import Rows, choose, distinct, groups, type_order
from .visible_marks import FACETS, facets

if TYPE_CHECKING:
    import pandas as pd

LEADING_FINDINGS = 8  # for each GPU; the rest fold away
MAX_FAILURES = 500
MAX_REASON = 2000  # characters; a compiler's log can be far longer

_COUNTS = "SELECT * EXCLUDE (gpu_uuid, mode, size), sum(size) AS size FROM counts GROUP BY ALL ORDER BY ALL"
_GPUS = """SELECT predicted, gpu_name, min(arch) AS arch, min(sm_count) AS sms,
    count(DISTINCT gpu_uuid) AS cards FROM counts GROUP BY ALL ORDER BY ALL"""
_FAILURES = "FROM unranked WHERE status IN ('rejected', 'failed') ORDER BY run_id, point_id"

_VEGA_LITE = ".".join(alt.VEGALITE_VERSION.split(".")[:2])  # the renderer must be the one Altair writes for
_V8_BYTES = 65 * 2**30  # of addresses, not of memory
_NO_ROOM = (
    "charts are made with V8, which reserves 65 GiB of address space, and this process may not have that "
    "much; raise `ulimit -v`, or make the report on another machine"
)


class Report:
    IMAGE_SUFFIXES = (".png", ".svg", ".pdf")  # such a file holds one chart

    def __init__(self, runs: list[StoredRun], where: str | None) -> None:
        self._runs, self._where = runs, where
        ask(runs, self._read, where=where)

    def _read(self, connection: Connection) -> None:
        samples = choose(connection, self._where)
        self.findings = findings(connection, samples["best"].rows)
        self.charts = charts(samples)
        self.overview = _overview(connection)
        self.row_count = sum(self.overview["counts"].values())

    @cached_property
    def rows(self) -> "pd.DataFrame":
        """Every row that the report counts. They are read from the store when first asked for."""
        chosen = f"SELECT {', '.join(arrow_schema().names)} FROM _scored WHERE is_chosen"
        table = ask(self._runs, lambda db: db.sql(chosen).to_arrow_table(), where=self._where, ranks=False)
        return table.to_pandas()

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
        save_output(path, content)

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
            **self.overview,
            thinned=THINNED,
            findings=self.findings,
            leading=LEADING_FINDINGS,
            charts=self.charts if can_draw else {},
            no_room=self.charts and not can_draw and _NO_ROOM,
            vega=can_draw and vl_convert.javascript_bundle(vl_version=_VEGA_LITE),  # pyright: ignore[reportCallIssue]
        )

    def _chart(self, name: str | None) -> Chart:
        if not self.charts:
            raise BadInput("these rows give no chart")
        if name and name not in KINDS:
            raise BadInput(f"there is no chart {name!r}{suggest(name, KINDS)}")
        if name and name not in self.charts:
            raise BadInput(f"these rows give no {name} chart; they give {', '.join(self.charts)}")
        return self.charts[name or next(iter(self.charts))]


def _overview(connection: Connection) -> dict[str, Any]:
    """The GPUs, the runs and the points that went wrong, for page.html.j2, from sql/report_rows.sql."""
    sizes, gpus = fetch(connection, _COUNTS), fetch(connection, _GPUS)
    counts = _by_status(sizes)
    failure_count = counts.get("rejected", 0) + counts.get("failed", 0)
    failures = fetch(connection, f"{_FAILURES} LIMIT {MAX_FAILURES}") if failure_count else []
    for gpu in gpus:
        facts = (
            gpu["arch"],
            gpu["sms"] and f"{gpu['sms']} SMs",
            gpu["cards"] and counted(gpu["cards"], "card"),
        )
        gpu["facts"] = " · ".join(filter(None, facts))
    for row in failures:
        reason = row["reason"] or ""
        reason = f"{reason[:MAX_REASON]}…" if len(reason) > MAX_REASON else reason
        row |= {"point": describe(row), "reason": reason, "facets": facets([row])}
    runs = []
    for run in groups(sizes, "run_id"):
        names = {
            name: ", ".join(distinct(run, name)) for name in ("gpu_name", "driver_version", "nvrtc_version")
        }
        runs.append(run[0] | names | {"counts": _by_status(run), "facets": facets(run)})
    return {
        "sweeps": list(dict.fromkeys(one["sweep"] for one in sizes if one["sweep"])),
        "counts": counts,
        "gpus": gpus,
        "runs": runs,
        "failures": failures,
        "failure_count": failure_count,
        "kinds": [facets(kind) for kind in groups(sizes, *FACETS)],
        "choices": {title: sorted(distinct(sizes, name), key=type_order) for name, title in FACETS.items()},
    }


def _by_status(sizes: Rows) -> dict[str, int]:
    counts = Counter()
    for one in sizes:
        counts[one["status"]] += one["size"]
    return by_status(counts)


@cache
def _v8_fits() -> bool:
    """Whether V8 can reserve its heap. It aborts the process if it cannot, and keeps the heap if it can."""
    try:
        mmap.mmap(-1, _V8_BYTES, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True
