"""The report: findings and charts, saved as one page that needs no network, or chart by chart as images."""

import base64
import gzip
import json
import mmap
import warnings
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import fields
from functools import cache, cached_property
from pathlib import Path
from textwrap import wrap

import jinja2
import vl_convert
import yaml

from ...kernels.axes import suggest
from ...kernels.errors import BadInput, Unavailable
from ..lazy import pd
from ..queries import ask
from ..store import Runs, Store, StoredRun, select
from ..store.cache import key_of, recall, remember
from ..store.fs import expanded, save_output
from ..store.schema import Record, arrow_schema
from ..words import by_status
from .findings import Finding
from .rows import Selection

_FOLDER = Path(__file__).parent
CONTENTS = yaml.load((_FOLDER / "contents.yaml").read_bytes(), yaml.CSafeLoader)
DRAWINGS = yaml.load((_FOLDER / "drawings.yaml").read_bytes(), yaml.CSafeLoader)
CHART_NAMES = [name for name, block in CONTENTS["blocks"].items() if block["drawing"] in DRAWINGS]
IMAGE_PANELS = 6

_V8_BYTES = 65 * 2**30  # of addresses, not of memory
_NO_ROOM = (
    "charts are made with V8, which reserves 65 GiB of address space, and this process may not have that "
    "much; raise `ulimit -v`, or make the report on another machine"
)


def build_report(store: Store = "runs", runs: Runs = None, *, where: str | None = None) -> "Report":
    """The report of some runs, or of the whole store. `where` is a SQL condition on the rows."""
    return Report(select(store, runs), where)


class Report:
    """`charts` has the marks that each chart draws without a filter."""

    IMAGE_SUFFIXES = (".png", ".svg", ".pdf")  # such a file has one chart

    def __init__(self, runs: list[StoredRun], where: str | None) -> None:
        self._runs, self._where, self._selection = runs, where, Selection(runs, where)
        self.row_count = sum(one["size"] for one in self._selection.counts)
        drawn = {name: _unfiltered(self._selection.marks.get(name, [])) for name in CONTENTS["blocks"]}
        self.charts = {name: drawn[name] for name in CHART_NAMES if drawn[name]}
        cards = [card for name in drawn if name.startswith("best-") for card in drawn[name]]
        self.findings = [Finding(*(card[field.name] for field in fields(Finding))) for card in cards]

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
            raise BadInput(f"the page has every chart; to save one, write to {chart}.png, .svg or .pdf")
        else:
            content = self.html().encode()
        save_output(path, content)

    def image(self, name: str | None, kind: str) -> bytes:
        """A chart's first panels. page.js lays out those that a reader saves in the same way."""
        if name and name not in CHART_NAMES:
            raise BadInput(f"there is no chart {name!r}{suggest(name, CHART_NAMES)}")
        name = name or next(iter(self.charts), None)
        if name is None or name not in self.charts:
            others = f"{name} chart; they give {', '.join(self.charts)}" if self.charts else "chart"
            raise BadInput(f"these rows give no {others}")
        if not _v8_fits():
            raise Unavailable(_NO_ROOM)
        block, panels = self._block(name), defaultdict(list)
        for mark in self.charts[name]:
            panels[mark["panel"]].append(mark)
        width = DRAWINGS["image_widths"][min(len(panels), 3)]
        size = block.get("marks_a_panel")
        concat = [_panel(block["spec"], marks, size, width) for marks in list(panels.values())[:IMAGE_PANELS]]
        caption = block["caption"] + (f" Only rows where {self._where}." if self._where else "")
        caption += f" The first {len(concat)} of {len(panels)} panels." if len(panels) > len(concat) else ""
        whole = {"title": {"text": block["title"], "subtitle": wrap(caption, 120)}, "concat": concat}
        whole["params"] = [{"name": "span", "value": width}]
        svg = vl_convert.vegalite_to_svg(DRAWINGS["image"] | whole, allowed_base_urls=[])
        if kind == "png":
            return vl_convert.svg_to_png(svg, scale=2)
        return vl_convert.svg_to_pdf(svg) if kind == "pdf" else svg.encode()

    def html(self) -> str:
        selection, statuses = self._selection, Counter()
        for one in selection.counts:
            statuses[one["status"]] += one["size"]
        blocks = {name: self._block(name) | {"marks": marks} for name, marks in selection.marks.items()}
        rows = list(map(_filled, selection.rows))
        data = json.dumps({"blocks": blocks, "rows": rows, "where": self._where, "drawings": DRAWINGS})
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True)
        return environment.get_template("page.html.j2").render(
            {"report": self, "selection": selection, "where": self._where, "statuses": by_status(statuses)},
            questions=CONTENTS["questions"],
            blocks=blocks,
            vega=self.charts and _vega(),
            no_room=_NO_ROOM,
            data=base64.b64encode(gzip.compress(data.encode(), 3, mtime=0)).decode(),  # a tenth of the size
        )

    def _block(self, name: str) -> Record:
        """A block's entry in contents.yaml. A chart's also has a panel's Vega-Lite, without data."""
        block = CONTENTS["blocks"][name]
        if name not in CHART_NAMES:
            return block
        marks, spec = self._selection.marks[name], deepcopy(DRAWINGS[block["drawing"]])
        for channel, encoding in spec["encoding"].items():
            own = deepcopy(block.get("encoding", {}).get(channel, {}))
            encoding |= {"title": block["columns"].get(encoding["field"])} | own
        if "color" in spec["encoding"]:  # a series has one colour in all panels
            spec["encoding"]["color"]["scale"]["domain"] = sorted({mark["series"] for mark in marks})
        rows = [self._selection.rows[one["row_id"]] | one for one in marks if "row_id" in one]
        kinds = {(row["predicted"], row["workload"]) for row in rows}
        ran = {one["gpu"] for one in self._selection.counts if (one["predicted"], one["workload"]) in kinds}
        absent = ", ".join(sorted(ran - {row["gpu"] for row in rows}))
        return block | {
            "spec": spec,
            "caption": block["caption"] + (absent and f" {absent} has no result for this chart."),
        }


def _panel(spec: Record, marks: list[Record], size: int | None, width: int) -> Record:
    spec, filled = deepcopy(spec), {name for mark in marks for name in _filled(mark)}
    if "color" in spec["encoding"]:
        spec["encoding"]["color"]["legend"]["values"] = sorted({mark["series"] for mark in marks})
    heading, _, subtitle = marks[0]["panel"].partition("\n")
    subtitle += f", shapes 1 to {size} of {len(marks)}" if size and len(marks) > size else ""
    title = {"text": heading, "subtitle": wrap(subtitle, width // 6) or ""} | DRAWINGS["panel_title"]
    layers = [layer for layer in spec["layer"] if layer["description"] in filled]
    return spec | {"layer": layers, "title": title, "width": width, "data": {"values": marks[:size]}}


def _filled(record: Record) -> Record:
    return {name: value for name, value in record.items() if value not in (None, [])}


def _unfiltered(marks: list[Record]) -> list[Record]:
    """The first mark of each place, of all runs."""
    places: dict[tuple, Record] = {}
    for mark in marks:
        if mark["scope"] == 0:
            places.setdefault(tuple(map(mark.get, ("panel", "label", "series", "x"))), mark)
    return list(places.values())


def _vega() -> str | None:
    """The chart library as one script. Bundling it takes longer than all the rest, so it is cached."""
    key = key_of("vega", vl_convert.__version__, files=())  # pyright: ignore[reportAttributeAccessIssue]
    if script := recall(key):
        return script
    if not _v8_fits():
        return warnings.warn(f"the page has tables in place of its charts: {_NO_ROOM}", stacklevel=3)
    remember(key, script := vl_convert.javascript_bundle())  # pyright: ignore[reportCallIssue]
    return script


@cache
def _v8_fits() -> bool:
    """Whether V8 can reserve its heap. It aborts the process if it cannot, and keeps the heap if it can."""
    try:
        mmap.mmap(-1, _V8_BYTES, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True
