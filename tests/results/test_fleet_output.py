"""What `fleet` prints, and the guide's recipe that reads it."""

import json
import shlex
import shutil
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from fleets import card_rows, cards, with_health
from synthetic import MAIN, NOW, command, write_run
from tcsweep.results import query
from tcsweep.results.verdicts import health


def test_the_command_prints_a_line_a_card(tmp_path):
    write_run(tmp_path, "run", cards(range(8)) + card_rows(8, clock=0.9), placement="every_gpu")
    code, out, _ = command("fleet", "run", "--format", "json", store=tmp_path)
    lines = json.loads(out)
    assert (code, len(lines)) == (1, 9)
    assert (lines[0]["gpu_uuid"], lines[0]["host"], lines[0]["verdict"]) == ("GPU-h100-08", "node1", "slow")
    code, out, _ = command("fleet", "run", "--threshold", "0.15", store=tmp_path)
    assert code == 0 and "9 GPUs: 9 ok." in out


def test_the_output_says_which_run_and_where_each_gpu_is(tmp_path):
    odd = {"host": 'a "b"\\\n', "reason": "no context", "gpu_uuid": None}
    record = with_health({"denied": ["everything: GPU is lost"]}, "the worker process died")
    write_run(tmp_path, "run", cards(range(3)), placement="every_gpu", health=record, unopened=[odd, odd])
    _, out, err = command("fleet", "--format", "json", store=tmp_path)
    line = json.loads(out)[2]
    assert [line[name] for name in ("run_id", *health.IDENTITY)] == ["run", 2, "00000000:18:00.0", "0165"]
    age = NOW - datetime.fromisoformat(line["run_time"])
    assert f"Run run began {age / timedelta(hours=1):,.1f} hours ago." in err

    code, out, _ = command("fleet", "--format", "prometheus", store=tmp_path)
    samples = dict(line.rsplit(" ", 1) for line in out.splitlines() if not line.startswith("#"))
    assert samples[r'tcsweep_gpu_verdict{host="a \"b\"\\\n",verdict="failed"}'] == "2"
    assert (code, samples["tcsweep_fleet_exit_code"], len(samples)) == (1, "1", 4 + 3 + 2)
    assert 'gpu_uuid="GPU-h100-02",gpu_index="2",pci_address="00000000:18:00.0",serial="0165"' in out

    [seen] = query("FROM cards WHERE len(faults) > 0", tmp_path).to_dict("records")
    assert (seen["ok_rows"], seen["ecc_corrected_before"], seen["serial"]) == (4, 5, "0165")
    assert list(seen["denied"]) == ["everything: GPU is lost"]
    assert query("SELECT count(unopened) AS n FROM cards", tmp_path).n[0] == 2


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize("has_begun", [True, False])
def test_the_guides_nightly_recipe_drains_tonights_bad_hosts_only(tmp_path, has_begun):
    guide = (Path(__file__).parents[2] / "docs/check-a-fleet.md").read_text()
    rows = cards(range(8)) + card_rows(8, clock=0.8)
    write_run(tmp_path / "runs", "good", cards(range(9)), tag="before", placement="every_gpu")
    write_run(
        tmp_path / "runs", "last", rows, tag="night-2" if has_begun else "night-1", placement="every_gpu"
    )
    mocks = f"""date() {{ echo 2; }}; scontrol() {{ printf '%s|' "$@"; }}; TEXTFILE_DIR=.
        tcsweep() {{ [ "$1" = run ] || {shlex.join(MAIN)} "$@"; }}\n"""
    script = mocks + guide.split("```bash\n")[1].partition("```")[0]
    drained = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert drained == (
        "update|NodeName=node1|State=DRAIN|Reason=tcsweep: GPU ? slow: clock|" if has_begun else ""
    )
    assert ("tcsweep_fleet_exit_code 1" in (tmp_path / "gpus.prom").read_text()) == has_begun
