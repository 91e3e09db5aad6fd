import re
from pathlib import Path

import pytest
from synthetic import A100, card, gemm, grid, micro, predicted, unmeasured, write_run
from tcsweep import results
from tcsweep.results.published.figures import load_figures

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    load = {"workload": "ldmatrix", "instruction": "ldmatrix", "params": '{"matrices": 4}'}
    others = [
        gemm("cublas", 4096, 700.0),
        gemm("wgmma", 4096, 735.0),
        micro(ilp=5, columns={**load, "fma_per_clk_per_sm": None, "bytes_per_clk_per_sm": 128.0}),
        unmeasured(micro(ilp=64), "infeasible", "too many registers"),
    ]
    write_run(folder / "runs", "0", [predicted(row) for row in grid(card(0, A100))])
    write_run(folder / "runs", "1", grid() + others, tag="before")
    write_run(folder / "runs", "2", grid() + others, tag="after")
    return folder


@pytest.mark.parametrize("sql", examples("results.md", "sql"), ids=lambda sql: sql[:40])
def test_each_sql_recipe_has_an_answer(folder, sql):
    answer = results.query(sql, folder / "runs")
    assert len(answer) and answer.notna().any().all()


@pytest.mark.parametrize("code", examples("results.md", "python"), ids=lambda code: code.split()[1])
def test_each_python_recipe_runs(folder, code, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    exec(code, {})
    assert re.search("H100|predicted", capsys.readouterr().out)


def test_the_example_of_own_figures_is_read(tmp_path):
    (tmp_path / "own.csv").write_text(examples("reproduce.md", "csv")[0])
    assert [figure.point.workload for figure in load_figures(tmp_path / "own.csv")] == ["microbench", "gemm"]


def test_every_source_is_documented():
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("results.md", "reproduce.md"))
    names = {*(figure.source for figure in load_figures())}
    assert not [name for name in names if f"| `{name}` |" not in text]
