"""What pip makes of pyproject.toml. These tests need a package index, and download no torch."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.installs

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
# The README's table says which torch goes with which extra.
NAMED = re.findall(r"\[(cuda1\d)\].*torch 2\.(\d+) (?:to|and) 2\.(\d+)", (ROOT / "README.md").read_text())
PAIRS = [(extra, f"2.{minor}") for extra, first, last in NAMED for minor in range(int(first), int(last) + 1)]


def test_the_readme_names_torch_for_both_extras():
    assert {extra for extra, _ in PAIRS} == {"cuda12", "cuda13"}


@pytest.mark.parametrize(("extra", "torch"), PAIRS)
def test_an_extra_resolves_beside_torch(extra, torch):
    command = [*UV, "pip", "compile", "--extra", extra, "--extra", "models", ROOT / "pyproject.toml", "-"]
    pins = subprocess.check_output(command, input=f"torch=={torch}.*", text=True)
    assert f"torch=={torch}." in pins and f"cupy-{extra}x==" in pins


def test_the_plain_install_is_small_and_reads_results(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*UV, "pip", "install", "--python", venv, "--compile-bytecode", ROOT], check=True)
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < 600e6

    def tcsweep(*arguments):
        return subprocess.run(
            [venv / "bin/tcsweep", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    for arguments in (
        ["runs"],
        ["query", "FROM best"],
        ["compare", "h100-quickstart", "h100-quickstart"],
        ["report", "h100-quickstart", "-o", "report.html"],
        ["report", "--chart", "architectures", "-o", "chart.png"],
    ):
        done = tcsweep(*arguments, "--store", "builtin")
        assert done.returncode in (0, 4) and "error" not in done.stderr, (arguments, done.stderr)
    assert (tmp_path / "report.html").exists() and (tmp_path / "chart.png").exists()
    assert tcsweep("plan", "quickstart").returncode == 0
    done = tcsweep("run", "quickstart", "--predict", "h100")
    assert done.returncode == 3 and "tcsweep[cuda13]" in done.stderr
