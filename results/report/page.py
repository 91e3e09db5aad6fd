"""The report: findings and charts, saved as one page that needs no network, or chart by chart as images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import pandas as pd
import vl_convert

from ...kernels.axes import nearest
from ...kernels.errors import BadInput
from ..descriptions import by_status, counted, describe
from ..store import Runs, Store, select
from ..store.schema import Record
from ..verdicts.readings import records
from . import rows as report_rows
from .charts import NAMES, Chart, charts
from .findings import Finding, findings

MAX_PROBLEMS = 500
MAX_REASON = 2000  # characters; a compiler's log can be far longer
LEADING_FINDINGS = 8  # for each GPU; the rest fold away

_VEGA_LITE = ".".join(alt.VEGALITE_VERSION.split(".")[:2])  # the renderer must be the one Altair writes for


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    charts: dict[str, Chart]
    rows: pd.DataFrame

    @classmethod
    def of(cls, store: Store, runs: Runs, where: str | None) -> "Report":
        rows = report_rows.read(store, select(store, runs), where)
        return cls(findings(rows), charts(rows), rows)

    def save(self, path: str | Path, chart: str | None = None) -> None:
        """Writes the page to an `.html` file, or one chart (the first, unless named) to `.png` or `.svg`."""
        path = Path(path).expanduser()
        kind = path.suffix.lower()
        if kind in (".png", ".svg"):
            content = self.image(chart, kind[1:])
        elif kind not in (".html", ".htm"):
            raise BadInput(f"cannot tell what to write to {path}; end its name in .html, .png or .svg")
        elif chart:
            raise BadInput(f"the page holds every chart; to save one, write to {chart}.png or {chart}.svg")
        else:
            content = self.html().encode()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from None

    def image(self, name: str | None, kind: str) -> bytes:
        chart = self._chart(name)
        title = {"text": chart.title, "subtitle": chart.caption, "subtitleFontSize": 12}
        spec = {**chart.spec, "title": title, "padding": 16}
        if kind == "svg":
            return vl_convert.vegalite_to_svg(spec, _VEGA_LITE, allowed_base_urls=[]).encode()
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
        problems = self.rows.loc[self.rows["status"].isin(["rejected", "failed"])]
        return environment.get_template("page.html.j2").render(
            sweeps=self.rows["sweep"].dropna().unique().tolist(),
            counts=_counts(self.rows),
            gpus=self._gpus(),
            leading=LEADING_FINDINGS,
            charts=list(self.charts.values()),
            problem_count=len(problems),
            problems=[_problem(row) for row in records(problems.head(MAX_PROBLEMS))],
            runs=[_run(group) for _, group in self.rows.groupby("run_id")],
            vega=vl_convert.javascript_bundle(vl_version=_VEGA_LITE),  # pyright: ignore[reportCallIssue]
        )

    def _chart(self, name: str | None) -> Chart:
        if not self.charts:
            raise BadInput("these rows give no chart")
        if name and name not in NAMES:
            raise BadInput(f"there is no chart {name!r}; the nearest is {nearest(name, NAMES)}")
        if name and name not in self.charts:
            raise BadInput(f"these rows give no {name} chart; they give {', '.join(self.charts)}")
        return self.charts[name or next(iter(self.charts))]

    def _gpus(self) -> list[Record]:
        gpus = []
        for gpu, group in self.rows.groupby(report_rows.GPU):
            row = records(group.head(1))[0]
            cards = len(group["gpu_uuid"].dropna().unique())
            sms = row["sm_count"] and f"{row['sm_count']:.0f} SMs"
            facts = row["arch"], sms, cards and counted(cards, "card")
            own = [one for one in self.findings if (one.predicted, one.gpu_name) == gpu]
            gpus.append({**row, "facts": " · ".join(fact for fact in facts if fact), "findings": own})
        return gpus


def _counts(rows: pd.DataFrame) -> dict[str, int]:
    return by_status(Counter(rows["status"].tolist()))


def _problem(row: Record) -> Record:
    reason = row["reason"] or ""
    return {**row, "point": describe(row), "reason": reason[:MAX_REASON] + "…" * (len(reason) > MAX_REASON)}


def _run(rows: pd.DataFrame) -> dict[str, Any]:
    listed = ("gpu_name", "driver_version", "nvrtc_version")
    names = {name: ", ".join(rows[name].dropna().unique()) for name in listed}
    return {**records(rows.head(1))[0], **names, "counts": _counts(rows)}
