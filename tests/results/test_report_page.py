"""The report's page as its readers meet it: in Chromium, on a laptop and on a phone."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from report_stores import H100_NAME, HOSTILE, write_mixed, write_model, write_predicted_model
from synthetic import gemm, grid, micro, unmeasured, write_run
from tcsweep.results import build_report, query
from tcsweep.results.report import page as report_page

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
SIZES_ON_SCREEN = """(texts) => texts.map((text) =>
    parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b))"""
SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 844}}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    write_predicted_model(write_model(folder / "models"), {"A100": 2000.0, "B200": 500.0})
    write_run(
        folder / "nothing", "a", [unmeasured(micro(ilp=n), "unsupported", "needs sm_100") for n in (1, 2)]
    )
    for run, tag, rate in (("r1", "before", 600.0), ("r2", "after", 300.0), ("r3", "after", 320.0)):
        write_run(folder / "edits", run, [gemm("cublas", 4096, 500.0), gemm("wgmma", 4096, rate)], tag=tag)
    wide = [
        row for shape in ("m64n64k16", "m64n8k16") for row in grid(instruction="wgmma", shape=shape, work=0.5)
    ]
    wide += [micro(instruction="wgmma", shape="m64n256k16", warps_per_block=warps, ilp=4) for warps in (4, 8)]
    wide += [micro(instruction="wgmma", shape="m64n256k16", ilp=4, mode="sustained", work=1.001, clock=0.8)]
    write_run(folder / "loops", "a", wide + grid(work=0.05))
    write_run(folder / "shapes", "a", [gemm("cublas", 64 * n, 10.0 * n) for n in range(1, 46)])
    reports = {
        name: build_report(folder / name) for name in ("models", "nothing", "edits", "loops", "shapes")
    }
    reports["mixed"] = build_report(write_mixed(folder / "mixed"))
    reports["subset"] = build_report(folder / "loops", where="ilp < 2")
    reports["builtin"] = build_report("builtin")
    for name, report in reports.items():
        report.save(folder / f"{name}.html")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report_page, "_vega", lambda: None)
        reports["edits"].save(folder / "no-vega.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


class Reader:
    """Does what a reader does, and after each step waits for the page."""

    def __init__(self, page, folder):
        self.page, self._folder = page, folder

    def wait(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def open(self, name, view=""):
        self.page.goto(f"{(self._folder / name).as_uri()}.html#{view}")
        self.wait()

    def click(self, selector):
        self.page.click(selector)
        self.wait()

    def tick(self, menu, value):
        self.page.click(f"summary:has([data-menu={menu}])")
        self.click(f"input[name={menu}][value='{value}']")
        self.page.click(f"summary:has([data-menu={menu}])")

    def choose_run(self, name):
        self.page.select_option("[name=run]", name)
        self.wait()

    def find(self, text):
        self.page.fill("[name=find]", text)
        self.wait()

    def save(self, block, kind):
        with self.page.expect_download() as download:
            self.page.click(f"#{block} [value={kind}]")
        return Path(download.value.path())

    def texts(self, selector):
        return [
            " ".join(text.split()) for text in self.page.locator(f"{selector}:visible").all_text_contents()
        ]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def gap_under_filters(self, selector):
        bar = self.page.locator("#filters").bounding_box()
        return self.top(selector) - bar["y"] - bar["height"]

    def top(self, selector):
        return self.page.locator(selector).bounding_box()["y"]


@pytest.fixture(scope="module", params=SCREENS)
def tab(request, browser):
    is_phone = request.param == "phone"
    return browser.new_page(viewport=SCREENS[request.param], is_mobile=is_phone, has_touch=is_phone)


@pytest.fixture
def reader(tab, pages):
    """No page may log anything, raise, open a dialog, or ask for more than itself."""
    seen = []
    listeners = {name: lambda event: seen.append(event) for name in ("console", "pageerror", "dialog")}
    listeners["request"] = lambda one: re.match(r"file:.*\.html|blob:|data:", one.url) or seen.append(one)
    tab.goto("about:blank")
    for name, listener in listeners.items():
        tab.on(name, listener)
    yield Reader(tab, pages)
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert seen == []


def test_a_models_total_is_given_in_tokens_and_charted_beside_predictions(reader):
    reader.open("models")
    assert reader.text("#best-models .card:not(.predicted) p").endswith(
        "spends 12 ms in GEMMs for 1 token, and 48 ms for 4."
    )
    assert "M is the tokens" in reader.text("#best-models .caption")
    bars = reader.texts("#model figure:first-child svg text")
    assert {"A100, predicted · cublas", "≈20 ms ±10%", "≈5 ms ±10%", "12 ms"} <= set(bars)


def test_a_run_or_a_tag_shows_what_its_own_report_would(reader, pages):
    reader.open("edits")
    for name in ("before", "after", "r3"):
        reader.choose_run(name)
        own = [str(one).partition(": ")[2] for one in build_report(pages / "edits", name).findings]
        assert reader.texts("#best-kernels .card p") == own
    assert "320 (64%)" in reader.texts("#gemm svg text") and reader.texts("#runs td[title=run]") == ["r3"]


def test_every_chart_gives_its_numbers_as_a_table(reader):
    reader.open("mixed", "&".join(f"{name}=table" for name in report_page.CHART_NAMES))
    for name in set(report_page.CHART_NAMES) - {"model", "tokens"}:
        assert re.search(r"\d", reader.text(f"#{name} td")), name
    assert reader.texts("#gemm figure:first-child td") == ["4096×4096×4096", "735", "700"]
    reader.click("#gemm [value=table]")
    assert "735 (105%)" in reader.texts("#gemm svg text")


def test_a_csv_has_every_mark_that_passes_the_filters_and_no_formula(reader):
    reader.open("mixed", "instruction=cublas&gemm=open")
    lines = list(csv.DictReader(reader.save("gemm", "csv").read_text("utf-8-sig").splitlines()))
    assert [(line["TFLOP/s"], line["basis"], line["run_id"]) for line in lines] == [
        (rate, "measured", "gemms") for rate in ("700", "204.8", "102.4")
    ]
    assert lines[1]["M×N×K"].endswith(HOSTILE) and lines[1]["point_id"].startswith("cublas-2048")
    reader.click("#clear")
    [winner] = csv.DictReader(reader.save("winners", "csv").read_text("utf-8-sig").splitlines())
    assert winner["over the default"].startswith("'+")


def test_the_address_brings_back_the_view(reader):
    reader.open("mixed")
    reader.click("#gemm [value=table]")
    reader.tick("instruction", "wgmma")
    view, address = reader.page.inner_text("main"), reader.page.url
    reader.page.goto("about:blank")
    reader.page.goto(address)
    reader.wait()
    assert "instruction=wgmma" in address and reader.page.inner_text("main") == view
    assert reader.texts("#gemm td")[1] == "735" and reader.page.is_checked("[name=instruction][value=wgmma]")


def test_a_filter_leaves_the_reader_at_the_same_chart(reader):
    reader.open("mixed", "at=gemm")
    gap = reader.gap_under_filters("#gemm")
    for menu, value in (("workload", "gemm"), ("gpu", "NVIDIA A100-SXM4-80GB")):
        reader.tick(menu, value)
        assert reader.gap_under_filters("#gemm") == pytest.approx(gap, abs=2)
    assert reader.text("#gemm output") == "Nothing here matches the filters."


def test_a_run_that_measured_nothing_says_so_and_why(reader):
    reader.open("nothing")
    assert f"No result on {H100_NAME}." in reader.text("header") and "Measured" not in reader.text("header")
    assert reader.texts("#missing td:is([title=rows], [title=reason])") == ["2", "needs sm_100"]


def test_a_subset_states_its_condition_on_the_page_and_in_its_images(reader):
    reader.open("subset")
    assert "Only rows where ilp < 2" in reader.text("header .notice")
    assert "ilp &lt; 2" in reader.save("architectures", "svg").read_text("utf-8")


def test_a_burst_is_the_headline_and_the_first_chart_has_its_shape(reader):
    reader.open("loops")
    finding = reader.texts("#best-loops .card p")[0]
    assert finding.startswith("wgmma m64n256k16 f16→f32 reaches 649 TFLOP/s in a burst")
    assert "Sustained, 520 TFLOP/s" in finding
    assert reader.texts("#saturation figure p")[0] == "wgmma m64n256k16 f16→f32"


def test_axes_refit_after_filtering(reader):
    def highest_tick():
        return max(int(text.replace(",", "")) for text in reader.texts("#gemm .role-axis-label text"))

    reader.open("shapes")
    before = highest_tick()
    reader.find("128x128x128")
    assert highest_tick() == 20 and before >= 400


def test_every_shape_that_is_counted_can_be_reached(reader):
    reader.open("shapes")
    assert re.fullmatch(r"[13] of 5 panels shown\.", reader.text("#gemm output"))
    while reader.page.is_visible("#gemm [value=more]"):
        reader.click("#gemm [value=more]")
    assert {f"{64 * n}×{64 * n}×{64 * n}" for n in range(1, 46)} <= set(reader.texts("#gemm svg text"))


def test_a_saved_image_says_what_it_shows_and_gives_no_instructions(reader):
    reader.open("shapes", "find=cublas")
    text = " ".join(re.findall(">([^<]+)<", reader.save("gemm", "svg").read_text("utf-8")))
    assert "GEMMs by shape" in text and re.search(r"Only cublas\. The first [13] of 5 panels", text)
    assert "2880×2880×2880" in text and "shapes 1 to 10 of 45" in text
    assert not re.search("filter|--where|show more|hover|click", text, re.IGNORECASE)
    picture = reader.save("gemm", "png").read_bytes()
    assert picture.startswith(b"\x89PNG") and 700 < int.from_bytes(picture[20:24]) < 1500
    reader.page.evaluate("window.print = () => (document.title = 'printed')")
    reader.page.click("#gemm [value=pdf]")
    reader.page.wait_for_function("document.title === 'printed'")
    assert reader.page.pdf().count(b"/Type /Page\n") == 1


def test_the_text_box_offers_no_best_of_other_shapes_and_packs_the_panels_again(reader):
    reader.open("shapes")
    assert reader.texts("#best-kernels .card") and not reader.text("#narrowed")
    reader.find("m2880n2880k2880")
    assert not reader.texts("#best-kernels .card") and "before the filters" in reader.text("header")
    assert reader.text("#gemm output") == "" and "shapes" not in reader.text("#gemm figure p")
    assert "2880×2880×2880" in reader.texts("#gemm svg text")


def test_escape_closes_a_menu(reader):
    reader.open("mixed")
    reader.page.click("summary:has([data-menu=gpu])")
    assert reader.texts("#filters label")
    reader.page.keyboard.press("Escape")
    assert not reader.texts("#filters label")


def test_the_terms_are_explained_where_they_are_used(reader):
    reader.open("loops")
    for block in ("best-loops", "saturation"):
        caption = reader.text(f"#{block} .caption").lower()
        assert "independent accumulators" in caption and "multiply-adds" in caption


def test_every_chart_is_legible_within_the_screen_and_users_text_stays_text(reader):
    reader.open("mixed", "&".join(f"{name}=open" for name in report_page.CHART_NAMES))
    sizes = reader.page.locator("svg text").evaluate_all(SIZES_ON_SCREEN)
    assert len(sizes) > 150 and min(sizes) >= 10.9
    assert reader.page.evaluate("document.documentElement.scrollWidth") == reader.page.viewport_size["width"]
    assert HOSTILE in reader.texts("#missing td") and reader.text("#layers h3").startswith(HOSTILE)
    reader.page.locator("#layers .mark-symbol.role-mark path").last.hover()
    tip = reader.text("#vg-tooltip-element")
    assert HOSTILE in tip and "cublas-2048" in tip and not reader.page.locator("img").count()


def test_the_data_set_is_short_has_contents_and_accounts_for_every_row(reader):
    reader.open("builtin")
    width, height = reader.page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
    assert width == reader.page.viewport_size["width"] and height < 9_500
    assert reader.top("#best-loops .card strong >> nth=0") < reader.page.viewport_size["height"]
    assert "in a burst" in reader.texts("#best-loops .card p")[0]
    assert "bf16" in reader.text("#best-kernels .card code")  # and not only the first type
    assert reader.texts("#saturation figure p")[0] == reader.texts("#best-loops .card code")[0]
    [[lacking]] = query(
        "SELECT count(*) FROM results WHERE status NOT IN ('ok', 'predicted')", "builtin"
    ).values
    assert reader.text("#missing output").startswith(f"{lacking:,} rows in all")
    assert reader.texts("nav a:not(.chart)") == reader.texts("h2")
    reader.click("nav a:text('Which points have no result?')")
    assert 0 < reader.top("h2:text('Which points have no result?')") < 200


def test_without_the_chart_library_a_chart_is_its_table(reader):
    reader.open("no-vega")
    assert reader.texts("#gemm td")[:2] == ["4096×4096×4096", "320"] and "ulimit" in reader.text(".notice")
