"""The manual's commands run as written, its figures have a source, and its links and names exist."""

import ast
import json
import re
import runpy
import shlex
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
import yaml
from stand_in import card_of
from synthetic import write_run
from tcsweep import orchestrator
from tcsweep.kernels.row import Flag
from tcsweep.orchestrator import api
from tcsweep.orchestrator.cli import main
from tcsweep.orchestrator.cli.application import app
from tcsweep.results.store.manifest import new_run_id
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep
from tcsweep.sweeps.kernel import KernelSection
from tcsweep.sweeps.kernel.arguments import Argument
from tcsweep.sweeps.search import Search
from tcsweep.workers.predictor import Predictor

ROOT = Path(__file__).parents[1]
FOLDERS = ("kernels", "sweeps", "results", "workers", "orchestrator")
NOTES = [path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("README.md"))]
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *NOTES]
GUIDES = ["tutorial", "tune-a-kernel", "tune-with-triton", "time-a-model", "five-questions", "check-a-fleet"]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS = re.compile(r"# Needs (.*)\.\n")  # the first line of a block that cannot run everywhere
FROM = re.compile(r"<!-- from: (\w+) -->\n.*\n.*\n((?:\|.*\n)+)")  # a table's lines, without its heading
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])")
MADE_UP = {"status": "ok", "verified": True, "time_us": 100.0, "tflops": 900.0}
MADE_UP |= {"fma_per_clk_per_sm": 1900.0, "sm_clock_mhz": 1800.0, "sms_used": 132}
REAL_RUN = api.run
COMMANDS = typer.main.get_command(app).commands


def text_of(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run_on_a_made_up_card(spec, *, store, overrides, tag, **_):
    """Plans, compiles and audits for real, without Ray. Its rates are made up, and no page shows them."""
    sweep, device = Sweep.load(spec, overrides), Predictor("h100")
    card = card_of(gpu_name="NVIDIA H100 80GB HBM3", gpu_model="h100")
    rows = [point_columns(point) | card.columns() | device.measure(point) for point in sweep.points()]
    rows = [row | MADE_UP if row["status"] == "predicted" else row for row in rows]
    run_id = new_run_id(datetime.now(UTC))
    manifest = {"spec": sweep.to_data(), "placement": sweep.placement, "cards": [asdict(card)]}
    folder = write_run(Path(*store), run_id, rows, tag=tag, sweep=sweep.name, **manifest)
    return orchestrator.Run(run_id, folder, Counter(row["status"] for row in rows), len(rows), (card,))


@pytest.fixture(scope="module")
def no_gpu():
    """Predictions run as they are, on one Ray node. A run that would measure gets the made-up card."""

    def either(spec, **options):
        return (REAL_RUN if options["predict"] else run_on_a_made_up_card)(spec, **options)

    with orchestrator.cluster(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "run", either)
        yield


def commands(script):
    """Each command's words. A command goes on after a backslash, and inside quotes."""
    pending = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        with suppress(ValueError):
            words, pending = shlex.split(pending, comments=True), ""
            yield words
    assert not pending


def type_in(words, capsys):
    """What one command prints. It must succeed, unless the page echoes its exit code."""
    echoes = words[-3:] == ["||", "echo", "exit code $?"]
    assert words[0] == "tcsweep"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", words[:-3] if echoes else words)
        patch.setattr(sys, "stdout", sys.stdout)  # `main` replaces both
        patch.setattr(sys, "stderr", sys.stderr)
        main()
    printed, code = capsys.readouterr(), ending.value.code
    assert bool(code) == echoes, f"{shlex.join(words)}\n{printed.out}{printed.err}"
    assert printed.out.count("\n") > (2 if words[1] == "query" else 0), shlex.join(words)  # a heading is two
    return printed.out + (f"exit code {code}\n" if echoes else "")


def agrees(shown, printed):
    """`...` stands for anything. A number may be off by the 0.2% of a data set that was measured again."""
    pieces = [NUMBER.split(" ".join(piece.split())) for piece in shown.split("...")]
    pattern = ".*?".join(r"(\d+(?:\.\d+)?)".join(map(re.escape, piece)) for piece in pieces)
    found = re.fullmatch(pattern, " ".join(printed.split()))
    numbers = [float(number) for number in NUMBER.findall(shown)]
    return bool(found) and [float(number) for number in found.groups()] == pytest.approx(numbers, rel=0.002)


def follow(page, can_meet, capsys):
    """Saves the page's files, runs each block whose needs can be met, and compares the output it shows."""
    if page.stem in ("tune-with-triton", "python-kernels") and not (
        find_spec("torch") and find_spec("triton")
    ):
        pytest.skip("needs torch and Triton; `make test-triton` runs it")
    Path("examples").symlink_to(ROOT / "examples")
    printed = None
    for language, text in FENCE.findall(text_of(page)):
        if language == "sh" and (not (needs := NEEDS.match(text)) or can_meet(needs[1])):
            for words in commands(text):
                if words and words[0] != "make":
                    printed = type_in(words, capsys)
        elif language == "text":
            assert agrees(text, printed), printed
        elif language == "json" or re.match(r"# \w+\.(yaml|py)\n", text):
            Path("config.json" if language == "json" else text.split()[1]).write_text(text)


@each([page for page in PAGES if "```sh" in text_of(page)])
def test_a_page_runs_and_prints_what_it_shows(page, no_gpu, tmp_path, monkeypatch, capsys):
    """A guide runs whole, on the made-up GPU. tests/scenarios has what needs a cluster."""
    monkeypatch.chdir(tmp_path)
    follow(page, lambda needs: page.stem in GUIDES, capsys)


@pytest.mark.gpu
@each(
    [
        page
        for page in PAGES
        if re.search("sh\n# Needs a GPU[.,]", text_of(page)) and page.stem != "check-a-fleet"
    ]
)
def test_a_page_runs_on_a_gpu(page, tmp_path, monkeypatch, capsys):
    """The fleet's guide begins with a run on a cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "run", REAL_RUN)  # `no_gpu` may still be in place
    follow(page, lambda needs: needs.startswith("a GPU"), capsys)


@each(PAGES)
def test_every_command_option_target_and_path_exists(page):
    text = text_of(page).replace("\\\n", "")
    for name, rest in re.findall(r"(?:^|`)tcsweep ([a-z]+)([^`#|\n]*)", "".join(code(text)), re.MULTILINE):
        assert name in COMMANDS and set(re.findall(r"--[\w-]+", rest)) <= {"--help", *options(name)}, rest
    for target in re.findall(r"(?:^|`)make ([\w-]+)", "".join(code(text)), re.MULTILINE):
        assert f"\n{target}:" in text_of(ROOT / "Makefile")
    tops = "|".join((*FOLDERS, "benchmarks", "docs", "examples", "tests"))
    for path in re.findall(rf"[` ]((?:{tops})/[\w/.-]*)", "".join(code(text))):
        assert (ROOT / path).exists() or "halves" in path or page.name == "CHANGELOG.md", path


def code(text):
    """The blocks of commands, and what is quoted in prose."""
    blocks = [f"\n{block}" for language, block in FENCE.findall(text) if language == "sh"]
    return [*blocks, *re.findall("`[^`]+`", FENCE.sub("", text))]


def options(command):
    return {name for one in COMMANDS[command].params for name in one.opts if name.startswith("--")}


@each(PAGES)
def test_every_whole_spec_is_valid(page):
    """The guides run those that name files."""
    for spec in (
        yaml.safe_load(text) for language, text in FENCE.findall(text_of(page)) if language == "yaml"
    ):
        if "axes" in spec and "kernel" not in spec and "config.json" not in str(spec):
            assert Sweep.from_data(spec).count()


def test_every_command_option_key_and_flag_is_documented():
    docs = {page.stem: text_of(page) for page in MANUAL if page.parent.name == "docs"}
    assert set(re.findall(r"^\| `([a-z]+)[^|]*\|[^|]*\|[^|]*\|$", docs["commands"], re.M)) == set(COMMANDS)
    wanted = {
        "specs": Sweep.model_fields.keys() - {"stored_format"},
        "search": Search.model_fields,
        "custom-kernels": [*KernelSection.model_fields, *Argument.model_fields],
        "method": Flag,
    }
    assert [name for page, names in wanted.items() for name in names if f"`{name}" not in docs[page]] == []
    every_option = set().union(*map(options, COMMANDS)) - {"--output"}  # which is written -o
    assert [name for name in every_option if name not in "".join(docs.values())] == []


def test_troubleshooting_quotes_real_messages():
    source = "".join(text_of(path) for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
    quoted = re.findall(r'^\| "([^"]+)"', text_of(ROOT / "docs/troubleshooting.md"), re.MULTILINE)
    assert quoted and [message for message in quoted if message not in source] == []


def test_the_generated_tables_are_current():
    stale = runpy.run_path(str(ROOT / "docs/generate.py"))["stale_pages"]()
    assert not list(stale), "run `python docs/generate.py`"


def unsourced(table, output):
    """The figures of a table, its first column aside, that are no number of the output when rounded alike."""

    def numbers(text):
        return re.findall(r"(?<![\w.])\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text))

    known = set(map(float, numbers(output)))
    figures = [figure for line in table.splitlines() for figure in numbers(line.split("|", 2)[2])]
    return [
        figure
        for figure in figures
        if not any(abs(one - float(figure)) <= 0.5001 / 10 ** len(figure.partition(".")[2]) for one in known)
    ]


TABLES = [table for page in PAGES for table in FROM.findall(text_of(page))]


@pytest.mark.parametrize(("script", "table"), TABLES, ids=[script for script, _ in TABLES])
def test_a_table_has_its_benchmarks_figures(script, table):
    output = ROOT / f"benchmarks/output/{script}.txt"
    if not output.exists():
        pytest.skip(f"the output of benchmarks/{script}.py is not stored")
    assert unsourced(table, text_of(output)) == []


def test_a_figure_without_a_source_is_noticed():
    assert unsourced("| 7 GPUs | 1,204 | 0.93 (8%) |", "1204.3 rows, 0.928, 9%") == ["8"]


def test_a_wrong_number_or_word_on_a_page_is_noticed():
    assert agrees("...\n4  1304 ok\n...", "a b\n 4 1303 ok\nc")
    assert not agrees("4 1304 ok", "4 1360 ok") and not agrees("4 1304 ok", "4 1304 slow")


def test_the_notebook_runs_and_each_cell_shows_something():
    """Its cells are plain Python, so they need no Jupyter kernel."""
    cells = json.loads((ROOT / "examples/data_set.ipynb").read_text(encoding="utf-8"))["cells"]
    scope = {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        assert not cell["outputs"]
        *statements, last = ast.parse("".join(cell["source"])).body
        exec(ast.unparse(statements), scope)
        shown = eval(ast.unparse(last), scope)
        table = (
            shown.data if hasattr(shown, "encoding") and shown.to_dict() else shown
        )  # which checks a chart
        assert len(table) and table.notna().any().all(), ast.unparse(last)
    assert "duckdb" in scope


@pytest.mark.parametrize(("page", "shown"), [("python", "{'predicted': 2}"), ("store", "H200")])
def test_a_python_example_runs(page, shown, no_gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(dict(FENCE.findall(text_of(ROOT / f"docs/{page}.md")))["python"], {})
    assert shown in capsys.readouterr().out


def prose(page):
    return FENCE.sub("", text_of(page))


@each(PAGES)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall("^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], link


def test_the_readme_names_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in MANUAL if page.name not in readme] == ["README.md"]
    architecture = prose(ROOT / "docs/architecture.md")
    assert [page for page in NOTES if f"(../{page.relative_to(ROOT)})" not in architecture] == []


def test_the_python_reference_has_exactly_the_public_names():
    sections = re.findall(
        r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", prose(ROOT / "docs/python.md"), re.DOTALL | re.M
    )
    assert len(sections) == 3
    for name, text in sections:
        assert set(re.findall(r"^\| `(\w+)[`(]", text, re.MULTILINE)) == set(import_module(name).__all__)
    for path in re.findall(r"^\| `(tcsweep\.[\w.]+)", prose(ROOT / "docs/python.md"), re.MULTILINE):
        module, _, name = path.rpartition(".")
        assert hasattr(import_module(module), name), path
