"""What users' stores and scripts depend on: point ids, their order, machine code and the commands' output.

Only documented names are used. frozen.json has a digest of each; with TCSWEEP_FREEZE=1 it is written anew.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tcsweep import orchestrator, results
from tcsweep.sweeps import Sweep, bundled

HERE = Path(__file__).parent
EXAMPLES = ("chains", "wmma/spec", "tma/spec", "triton/spec", "triton/torch", "attention/spec")
SPECS = {
    **bundled(),
    **{f"examples/{name}": HERE.parents[1] / f"examples/{name}.yaml" for name in EXAMPLES},
    **{path.stem: path for path in sorted(HERE.glob("specs/*.yaml"))},
}
COMMANDS = (
    ["runs", "--format", "csv"],
    ["query", "FROM best ORDER BY ALL", "--format", "csv"],
    ["query", "FROM saturation ORDER BY ALL", "--format", "csv"],
    ["query", "SELECT figure_id, point_id FROM published ORDER BY ALL", "--format", "json"],
    ["compare", "h200-quickstart", "h100-quickstart", "--format", "csv"],
    ["compare", "h200-gemm", "h100-gemm"],
    ["fleet", "h100-fleet-check"],
    ["reproduce", "--run", "h100-reproduce"],
    ["explain", "0fb7e06ea85e9e3b"],
)


def assert_frozen(name, value):
    digest, path = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16], HERE / "frozen.json"
    frozen = json.loads(path.read_text())
    if os.environ.get("TCSWEEP_FREEZE"):
        path.write_text(json.dumps(frozen := frozen | {name: digest}, indent=1, sort_keys=True) + "\n")
    assert digest == frozen[name], value


def output(*arguments):
    command = [
        sys.executable,
        "-c",
        "from tcsweep.orchestrator.cli import main; main()",
        *map(str, arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"})
    return done.returncode, done.stdout


def require_nvrtc(version):
    if not version.startswith("13.0"):
        pytest.skip(f"the machine code is frozen for NVRTC 13.0, and this is {version}")


@pytest.mark.parametrize("name", SPECS)
def test_points_keep_their_ids_labels_and_order(name):
    sweep = Sweep.load(SPECS[name])
    points = [(point.id, point.label) for point in sweep.points()]
    assert_frozen(f"points of {name}", points)
    assert [(point.id, point.label) for point in Sweep.from_data(sweep.to_data()).points()] == points


@pytest.mark.parametrize("name", ["cases", "conditions", "instructions", "llm", "examples/wmma/spec"])
def test_a_plan_keeps_its_counts(name):
    plan = json.loads(output("plan", SPECS[name], "--format", "json")[1])
    plan = plan[0] if isinstance(plan, list) else plan
    counted = ("points", "rows_per_gpu", "kernels", "excluded", "left_out", "removed_by_where")
    assert_frozen(f"plan of {name}", [plan[key] for key in counted])


def test_kernels_keep_their_machine_code(tmp_path):
    with orchestrator.cluster():
        for name in ("loops", "ldmatrix", "products", "overlap", "examples/chains"):
            rows = orchestrator.run(SPECS[name], predict="h100", store=tmp_path, progress=False).to_pandas()
            require_nvrtc(rows.nvrtc_version[0])
            assert_frozen(
                f"SASS of {name}", sorted(zip(rows.point_id, rows.sass_hash.fillna(""), strict=True))
            )


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_a_command_keeps_its_answer_on_the_data_set(arguments):
    assert_frozen(" ".join(arguments), output(*arguments, "--store", "builtin"))


@pytest.mark.parametrize("subject", ["instructions", "gpus", "sweeps"])
def test_a_list_keeps_its_lines(subject):
    assert_frozen(f"list {subject}", output("list", subject, "--format", "csv"))


def test_the_report_keeps_its_findings():
    assert_frozen("findings", list(map(str, results.build_report("builtin").findings)))
