"""`tcsweep plan`, `schema` and `list`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from tcsweep.kernels.hardware.gpus import GPUS
from tcsweep.kernels.instructions import INSTRUCTIONS
from tcsweep.orchestrator.cli.application import app
from tcsweep.sweeps import Sweep, bundled
from typer.testing import CliRunner

SPEC = """\
name: "[red]mixed"
axes:
  instruction: [mma, wgmma]
  shape: [m16n8k16, m64n256k16]
  ilp: [1, 2]
  warps_per_block: [4, 8]
exclude:
  - {instruction: wgmma, ilp: 2}
repeats: 3
"""


def tcsweep(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.fixture
def spec(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(SPEC)
    return path


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(tcsweep("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_plan_as_json(spec):
    plan = json.loads(tcsweep("plan", spec, "--format", "json"))
    assert [plan[key] for key in ("points", "rows_per_gpu", "excluded", "left_out")] == [6, 18, 2, 8]
    assert list(plan["left_out_reasons"].values()) == [4, 4]
    assert 0 < plan["estimated_warm_s"] < plan["estimated_cold_s"]


def test_plan_as_csv_with_overrides(spec):
    text = tcsweep("plan", spec, "--format", "csv", "--set", "instruction=mma", "--set", "ilp=1,2,3")
    assert [row["points"] for row in csv.DictReader(text.splitlines())] == ["6"]


def test_plan_in_words(spec):
    text = tcsweep("plan", spec)
    assert all(words in text for words in ("[red]mixed", "18 on each GPU model", "m64n256k16", "estimate"))


def test_a_bad_spec_is_exit_2_and_one_line(spec):
    spec.write_text(SPEC.replace("[1, 2]", "1:8"))
    done = subprocess.run(
        [Path(sys.executable).with_name("tcsweep"), "plan", spec], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert f"{spec}:5: axes.ilp: '1:8'" in done.stderr


def test_plan_imports_no_heavy_library(spec):
    script = (
        "import sys; from tcsweep.orchestrator.cli.application import app; app(standalone_mode=False); "
        "print({'ray', 'cupy', 'duckdb', 'pandas', 'pyarrow', 'altair'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "plan", spec], text=True)
    assert output.endswith("set()\n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", bundled())
def test_bundled_sweep_loads_and_fits_the_schema(name, validator):
    sweep = Sweep.load(name)
    assert sweep.count() == len({point.id for point in sweep.points()})
    validator.validate(yaml.safe_load(bundled()[name].read_text(encoding="utf-8")))
    validator.validate(sweep.to_data())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ilp: [", "ipl: ["),
        ("[1, 2]", "[]"),
        ("[1, 2]", "0"),
        ("[1, 2]", "{from: 1}"),
        ("[mma,", "[mmma,"),
        ("ilp: 2", "ilp: two"),
        ("  shape: [m16n8k16, m64n256k16]\n", ""),
        ("repeats: 3", "repeat: 3"),
        ("repeats: 3", "repeats: 0"),
        ("repeats: 3", "timing: {launches: 0}"),
    ],
)
def test_the_schema_marks_mistakes(validator, old, new):
    assert validator.is_valid(yaml.safe_load(SPEC))
    assert not validator.is_valid(yaml.safe_load(SPEC.replace(old, new)))


def test_list_instructions_folds_only_in_the_table():
    assert len(json.loads(tcsweep("list", "instructions", "--format", "json"))) == len(INSTRUCTIONS)
    table = tcsweep("list", "instructions")
    assert "m64nNk16, N = 8, 16 ... 256" in table
    assert "m64nNk32, N = 8, 16, 24, 32, 48 ... 256" in table
    assert "m64n128" not in table


def test_list_gpus_and_sweeps():
    assert [row["gpu"] for row in json.loads(tcsweep("list", "gpus", "--format", "json"))] == list(GPUS)
    assert [row["sweep"] for row in json.loads(tcsweep("list", "sweeps", "--format", "json"))] == list(
        bundled()
    )
