"""The manual's lessons run as written, its notebook runs, and its links and public names exist."""

import ast
import json
import re
import shlex
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import pytest
from stand_in import card_of
from synthetic import write_run
from tcsweep import orchestrator
from tcsweep.orchestrator import api
from tcsweep.orchestrator.cli import main
from tcsweep.results.store.manifest import new_run_id
from tcsweep.results.store.schema import point_columns
from tcsweep.sweeps import Sweep
from tcsweep.workers.predictor import Predictor

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
LESSONS = ["tutorial", "tune-a-kernel", "time-a-model", "five-questions", "check-a-fleet"]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])")
MADE_UP = {"status": "ok", "verified": True, "time_us": 100.0, "tflops": 900.0}
MADE_UP |= {"fma_per_clk_per_sm": 1900.0, "sm_clock_mhz": 1800.0, "sms_used": 132}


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
    run = api.run

    def either(spec, **options):
        return (run if options["predict"] else run_on_a_made_up_card)(spec, **options)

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


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_lesson_runs_and_prints_what_it_shows(lesson, no_gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    printed = None
    for language, text in FENCE.findall((ROOT / f"docs/{lesson}.md").read_text(encoding="utf-8")):
        if language == "sh":
            printed = [type_in(words, capsys) for words in commands(text)][-1]
        elif language == "text":
            assert agrees(text, printed), printed
        else:
            Path("config.json" if language == "json" else text.split()[1]).write_text(text)
    assert printed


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


def test_the_python_example_runs(no_gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(FENCE.search((ROOT / "docs/python.md").read_text(encoding="utf-8"))[2], {})
    assert "{'predicted': 2}" in capsys.readouterr().out


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    assert [page.name for page in PAGES if page.name not in readme] == ["README.md"]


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
