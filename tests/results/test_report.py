import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import altair as alt
import pytest
from synthetic import A100, card, command, gemm, grid, micro, predicted, unmeasured, write_run
from tcsweep.kernels.errors import BadInput
from tcsweep.results import build_report
from tcsweep.results.report import rows as report_rows
from tcsweep.results.report.charts import KINDS

HOSTILE = "</script><img src=x onerror=alert(1)><!-- {{ 7*7 }} ' + alert(2) + '"
H100_NAME = "NVIDIA H100 80GB HBM3"


def load_rows():
    columns = {
        "workload": "ldmatrix",
        "instruction": "ldmatrix",
        "params": '{"matrices": 4, "transpose": false}',
    }
    nulls = dict.fromkeys(
        ("tflops", "fma_per_clk_per_sm", "shape", "input_type", "accumulate_type", "operands")
    )
    return [
        micro(warps_per_block=warps, columns={**columns, **nulls, "bytes_per_clk_per_sm": 32.0 * warps})
        for warps in (1, 2, 4)
    ]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    odd = [
        *(micro(warps_per_block=warps, blocks_per_sm=8, work=0.5) for warps in (1, 4, 8)),
        unmeasured(micro(warps_per_block=16, blocks_per_sm=8), "infeasible", "4 would fit"),
        unmeasured(micro(ilp=9), "failed", HOSTILE),
        unmeasured(micro(ilp=10), "rejected", "a chain was deleted"),
    ]
    write_run(folder, "micro", grid(work=0.99) + grid(work=0.9, accumulate_type="f16") + odd, sweep=HOSTILE)
    write_run(folder, "model", [predicted(row) for row in grid(card(0, A100))])
    gemms = [gemm("cublas", 4096, 700.0), gemm("wgmma", 4096, 350.0, stages=2), gemm("wgmma", 4096, 735.0)]
    roofs = {"label": HOSTILE, "roof_tflops": 1000.0, "roof_gb_per_s": 3000.0, "fraction_of_roof": 0.5}
    gemms += [gemm("cublas", size, size / 10, gb_per_s=800.0, **roofs) for size in (1024, 2048)]
    write_run(folder, "gemms", gemms)
    write_run(folder, "loads", load_rows())
    write_run(folder, "own", [gemm(None, 512, 55.0, workload="custom")], sweep="mine")
    return folder


@pytest.fixture(scope="module")
def report(store):
    return build_report(store)


def marks(report, name):
    return [mark for panel in report.charts[name].spec["datasets"].values() for mark in panel]


def test_findings_give_rate_share_and_saturation(report):
    assert [str(finding) for finding in report.findings] == [
        f"{H100_NAME}: mma m16n8k16 f16→f32 reaches 1,352 FMA/clk/SM, 66.0% of peak "
        "(642 TFLOP/s in a burst). Least within 95%: 4 warps/SM × ilp 4 (18 tried).",
        f"{H100_NAME}: gemm cublas m4096n4096k4096 f16→f32 reaches 700 TFLOP/s in a burst.",
        f"{H100_NAME}: gemm wgmma m4096n4096k4096 f16→f32 reaches 735 TFLOP/s in a burst. "
        "On the one case that both ran, it is at 105% of cuBLAS.",
        f"{H100_NAME}: mine m512n512k512 f16→f32 reaches 55 TFLOP/s with cache cold.",
        f"{H100_NAME}: ldmatrix reaches 128 bytes/clk/SM with 4 warps × 1 block, ilp 1, matrices 4.",
        "NVIDIA A100-SXM4-80GB: mma m16n8k16 f16→f32 is predicted to reach 1,365 FMA/clk/SM, 66.7% of peak. "
        "Least within 95%: 4 warps/SM × ilp 4 (16 tried).",
    ]


def test_every_chart_is_valid_and_every_mark_names_its_point(report, store):
    assert list(report.charts) == [name for name, kind in KINDS.items() if kind.sample != "searched"]
    ids = set(report.rows["point_id"])
    for name, chart in report.charts.items():
        alt.ConcatChart.validate({**chart.spec, "concat": chart.spec["concat"][:1], "datasets": {}})
        assert all(
            mark["hover"]["point"] in ids and mark["hover"]["conditions"] for mark in marks(report, name)
        )


def test_the_roofline_places_a_row_by_its_work_for_each_byte(report):
    dots = [(mark["intensity"], mark["value"], mark["peak"]) for mark in marks(report, "roofline")]
    assert dots == [(128, 102.4, 1000), (256, 204.8, 1000)]


def test_a_label_gets_its_times_against_m_over_the_least_that_the_roofs_allow(report):
    steps = marks(report, "layers")
    assert [step["m"] for step in steps] == [1024, 2048]
    assert all(step["panel"].startswith(HOSTILE) and step["roof"] == step["value"] / 2 for step in steps)


def test_a_prediction_says_so_in_its_label_and_its_tooltip(report):
    shown = [mark for name in report.charts for mark in marks(report, name) if "A100" in mark["hover"]["GPU"]]
    assert len(shown) > 16
    for mark in shown:
        assert mark["predicted"] and "predicted" in mark["panel"] + mark.get("label", "")
        assert mark["hover"]["status"] == "predicted, not measured" and "measured" not in mark["hover"]


def test_predictions_and_measurements_of_one_name_stay_apart(tmp_path):
    write_run(tmp_path, "both", grid(work=0.5) + [predicted(row) for row in grid()])
    rates = [(finding.predicted, finding.rate) for finding in build_report(tmp_path).findings]
    assert rates == [(False, "683 FMA/clk/SM"), (True, "1,365 FMA/clk/SM")]


def test_the_heat_map_has_occupancy_and_infeasible_cells(report):
    panel = [
        mark for mark in marks(report, "occupancy") if "f16→f32" in mark["panel"] and not mark["predicted"]
    ]
    notes = {(mark["warps"], mark["blocks"]): mark["note"] for mark in panel}
    assert (notes[16, 1], notes[16, 8]) == ("25%", "infeasible")


def test_a_gemm_is_shown_at_its_best_against_cublas(report):
    assert {mark["series"]: mark["text"] for mark in marks(report, "gemm")} == {
        "cublas": "700",
        "wgmma": "735 (105%)",
    }


def test_a_large_sweep_is_thinned_and_says_so(tmp_path):
    shapes = [f"m64n{n}k16" for n in range(8, 129, 8)]
    rows = [row for shape in shapes for row in grid(instruction="wgmma", shape=shape)] + grid()
    write_run(tmp_path, "wide", rows)
    chart = build_report(tmp_path).charts["saturation"]
    titles = [panel["title"]["subtitle"] for panel in chart.spec["concat"]]
    assert len(titles) == 9 and "mma m16n8k16 f16→f32" in titles
    assert "--where" in chart.caption
    assert "--where" not in build_report(tmp_path, where="n <= 16").charts["saturation"].caption


def test_the_page_keeps_users_text_as_text(report):
    page = report.html()
    assert "<img src=x" not in page
    assert page.index("Findings") < page.index('class="chart"')
    listed = unescape(page[page.index('id="failures"') : page.index('id="runs"')])
    assert HOSTILE in listed and "a chain was deleted" in listed
    specs = re.findall(r'<script type="application/json">(.*?)</script>', page)
    assert [json.loads(spec) for spec in specs] == [chart.spec for chart in report.charts.values()]


def test_rows_without_any_rate_still_give_a_page(tmp_path):
    write_run(tmp_path, "bad", [unmeasured(micro(), "failed", "no compiler")])
    report = build_report(tmp_path)
    assert (report.findings, report.charts) == ([], {})
    assert "no compiler" in report.html()


def test_any_chart_is_saved_as_an_image(report, store, tmp_path):
    for name, chart in report.charts.items():
        report.save(tmp_path / f"{name}.svg", name)
        assert chart.title in (tmp_path / f"{name}.svg").read_text(encoding="utf-8")
    assert "into f16</text>" in (tmp_path / "accumulators.svg").read_text(encoding="utf-8")
    assert (
        command("report", "gemms", "-o", tmp_path / "new" / "g.png", "--chart", "gemm", store=store)[0] == 0
    )
    assert (tmp_path / "new" / "g.png").read_bytes().startswith(b"\x89PNG")
    report.save(tmp_path / "g.PDF", "gemm")
    assert (tmp_path / "g.PDF").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("name", "chart", "words"),
    [
        ("a.jpg", None, r"\.html, \.png"),
        ("a.png", "gem", "nearest is gemm"),
        ("a.html", "gemm", "every chart"),
    ],
)
def test_a_wrong_output_is_refused(report, tmp_path, name, chart, words):
    with pytest.raises(BadInput, match=words):
        report.save(tmp_path / name, chart)
    assert not list(tmp_path.iterdir())


# Ticks each list of boxes in turn, as a reader would, and notes what the page then shows.
READER = """<pre id="seen"></pre><script>
(async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const shown = (selector) => all(selector).filter((one) => !one.closest("[hidden]"));
  const texts = (selector) => shown(selector).map((one) => one.textContent);
  const seen = [];
  for (const step of STEPS) {
    if (step === "more") document.querySelector("#saturation .more").click();
    else for (const box of all("#filters input")) if (box.checked !== step.includes(box.value)) box.click();
    do await new Promise((done) => setTimeout(done, 50));
    while (document.querySelector("[aria-busy=true]"));
    const charts = Object.fromEntries(shown(".chart").map(({ id }) => [id, texts(`#${id} svg.marks text`)]));
    const tables = { failures: texts("#failures pre"), runs: texts("#runs code") };
    seen.push({ charts, findings: texts("#findings li"), nothing: texts("#nothing"), ...tables });
    seen.at(-1).notes = shown("#no-rates, #no-failures").map(({ id }) => id);
  }
  document.querySelector("#seen").textContent = JSON.stringify(seen);
})();
</script>"""


def browse(report, folder, *steps):
    """The page's content security policy makes any request a message on the console."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    reader = READER.replace("STEPS", json.dumps(steps).replace("<", r"\u003c"))
    (folder / "report.html").write_text(report.html() + reader, encoding="utf-8")
    browser = [
        *("chromium", "--headless", "--disable-gpu", f"--user-data-dir={folder / 'profile'}"),
        *["--no-sandbox"] * (os.geteuid() == 0),  # as root it does not start otherwise
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
        *("--enable-logging=stderr", "--virtual-time-budget=600000", "--dump-dom"),
    ]
    done = subprocess.run([*browser, (folder / "report.html").as_uri()], capture_output=True, timeout=300)
    assert [line for line in done.stderr.splitlines() if b"CONSOLE" in line and b"report.html" in line] == []
    return json.loads(unescape(re.search(r'<pre id="seen">(.*?)</pre>', done.stdout.decode())[1]))


def test_the_filters_narrow_the_findings_the_charts_and_the_tables(report, tmp_path):
    steps = [], ["NVIDIA A100-SXM4-80GB"], ["gemm", "wgmma"], ["ldmatrix", "f16"], []
    whole, a100, wgmma, nothing, again = browse(report, tmp_path, *steps)
    assert whole == again and list(whole["charts"]) == list(report.charts) and all(whole["charts"].values())
    assert HOSTILE in whole["failures"] and any(
        text.startswith(HOSTILE) for text in whole["charts"]["layers"]
    )
    assert len(a100["findings"]) == len(a100["runs"]) == 1 and not a100["failures"]
    assert "saturation" in a100["charts"] and "H100" not in str(a100["charts"])
    assert list(wgmma["charts"]) == ["gemm"] and "735 (105%)" in wgmma["charts"]["gemm"]
    assert not {"cublas", "1024×1024×1024"} & set(wgmma["charts"]["gemm"])
    assert (whole["notes"], a100["notes"], nothing["notes"]) == ([], ["no-failures"], ["no-failures"])
    assert nothing["nothing"] and not (nothing["charts"] or nothing["findings"] or nothing["runs"])


def test_a_filter_reaches_panels_and_bests_that_the_first_charts_leave_out(tmp_path):
    shapes = [f"m64n{n}k16" for n in range(8, 97, 8)]
    rows = [row for shape in shapes for row in grid(instruction="wgmma", shape=shape)]
    write_run(
        tmp_path / "runs", "wide", rows + grid(work=0.5) + grid(card(0, A100, gpu_name=HOSTILE), work=0.25)
    )
    steps = [], "more", ["mma", H100_NAME], [HOSTILE]
    first, more, mma, hostile = browse(build_report(tmp_path / "runs"), tmp_path, *steps)
    assert [seen["charts"]["saturation"].count("warps per SM") for seen in (first, more, mma)] == [9, 14, 1]
    assert "683 mma" in mma["charts"]["architectures"] and "683 mma" not in first["charts"]["architectures"]
    assert len(hostile["findings"]) == 1 and H100_NAME[7:] not in str(hostile["charts"])
    assert any(HOSTILE in text for text in hostile["charts"]["saturation"])


def test_the_data_sets_page_renders_and_filters(tmp_path):
    report = build_report("builtin")
    whole, bf16, lacking = browse(report, tmp_path, [], [H100_NAME, "bf16"], ["T4", "wgmma"])
    assert "no-rates" in lacking["notes"] and not lacking["findings"]
    assert list(whole["charts"]) == list(report.charts) and all(whole["charts"].values())
    assert {"architectures", "gemm"} <= set(bf16["charts"]) and "H200" not in str(bf16["charts"])


def test_the_reports_rows_are_those_that_it_counts(store):
    report = build_report(store, where="workload = 'gemm'")
    assert report.row_count == len(report.rows) == 5 and set(report.rows["run_id"]) == {"gemms"}


def test_a_sample_keeps_the_findings_and_says_that_it_is_one(report, store, monkeypatch):
    monkeypatch.setattr(report_rows, "MAX_PANELS", 1)
    large = build_report(store)
    assert large.findings == report.findings and "--where" in large.charts["saturation"].caption
    assert 0 < len(marks(large, "saturation")) < len(marks(report, "saturation"))


def test_too_little_address_space_gives_a_page_that_says_why_it_has_no_charts(store, tmp_path):
    limited = ["sh", "-c", 'ulimit -v 67108864; exec "$@"', "sh", Path(sys.executable).with_name("tcsweep")]
    done = subprocess.run([*limited, "report", "gemms", "--store", store], cwd=tmp_path, capture_output=True)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert done.returncode == 0 and b"ulimit -v" in done.stderr
    assert "105% of cuBLAS" in text and "ulimit -v" in text


def test_an_own_product_stands_beside_cublas(tmp_path):
    def own(size, tflops, **columns):
        nulls = dict.fromkeys(("output_type", "fill", "accumulate_type"))
        return gemm(None, size, tflops, workload="custom", params='{"cache": "cold"}', **nulls | columns)

    narrow = gemm("cublas", 4096, 800.0, accumulate_type="f16")
    write_run(tmp_path, "base", [gemm("cublas", 1024, 400.0), gemm("cublas", 4096, 700.0), narrow])
    warm = own(1024, 300.0, cache="warm", stages=3)
    write_run(
        tmp_path, "own", [own(1024, 50.0), own(4096, 350.0), own(4096, 70.0, stages=2), warm], sweep="mine"
    )
    report = build_report(tmp_path)
    bars = [mark for mark in marks(report, "gemm") if mark["series"] == "mine"]
    assert [bar["text"] for bar in bars] == ["50 (12%)", "350 (50%)"]
    assert "f16→f32" in bars[0]["panel"] and bars[0]["hover"]["conditions"].startswith("mine m1024")
    assert str(report.findings[-1]).endswith(
        "with cache cold. Over 2 cases it runs at 25% of cuBLAS (geometric mean; from 12% to 50%)."
    )
