"""examples/sweep.sbatch under a real Slurm: it is requeued at its time limit, and gives up on a dead GPU."""

import os
import re
import secrets
import subprocess
from pathlib import Path

import pandas as pd
from hosts import TCSWEEP, isolate, until, write_spec

SCRIPT = Path(__file__).resolve().parents[2] / "examples/sweep.sbatch"
POINTS = 2000
folder, nodes = isolate(2)
folder.chmod(0o755)

Path("slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=h0
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=h[1-2] CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
""")
Path("gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
Path("munge.key").write_bytes(secrets.token_bytes(128))
Path("munge.key").chmod(0o600)

# The first attempt is too slow to finish in its time, and the second is quick.
Path("bin").mkdir()
Path("bin/tcsweep").write_text(f"""#!/bin/sh
[ "${{SLURM_RESTART_COUNT:-0}}" -gt 0 ] || export STAND_IN_POINT_S=1
exec {" ".join(TCSWEEP)} "$@"
""")
Path("bin/tcsweep").chmod(0o755)
os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{folder}/bin:{os.environ['PATH']}:/usr/sbin"}

files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed", "log-file": "log"}
subprocess.run(
    ["munged", "--force", *(f"--{o}={folder}/munge.{end}" for o, end in files.items())], check=True
)
with Path("slurmctld.log").open("w") as log:
    subprocess.Popen(["slurmctld", "-D"], stdout=log, stderr=log)
for node in nodes:
    node.start("slurmd", "-D")


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def batch(*options, store):
    """The job's fields once it has ended, and its output."""
    small = ["--parsable", "--gpus-per-node=2", "--time=2", "--signal=B:USR1@60"]
    job = subprocess.check_output(["sbatch", *small, *options, SCRIPT, "spec.yaml", store], text=True).strip()

    def ended():
        fields = dict(re.findall(r"(\w+)=(\S+)", ask("scontrol", "show", "job", job)))
        return fields.get("JobState") in ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED") and fields

    fields = until(ended, f"job {job}", limit_s=420)
    return fields, Path(f"slurm-{job}.out").read_text()


until(lambda: ask("sinfo", "-ho", "%D %t") == "2 idle", "Slurm's nodes", limit_s=60)
write_spec(POINTS)
fields, output = batch(store="runs")
assert (fields["JobState"], fields["ExitCode"], fields["Restarts"]) == ("COMPLETED", "0:0", "1"), (
    fields,
    output,
)
pending = int(re.search(r"interrupted; ([\d,]+) of", output)[1].replace(",", ""))
frame = pd.read_parquet("runs")
assert 0 < pending < POINTS and sorted(frame.iterations) == list(range(1, POINTS + 1)), output
assert (frame.run_id.nunique(), frame.gpu_uuid.nunique()) == (1, 4)
print(f"requeued with {pending} of {POINTS} rows pending, and finished with each row once")

fields, output = batch("--nodes=1", "--export=ALL,GPU_WAIT_S=5,STAND_IN_DEAD=1", store="short")
assert (fields["JobState"], fields["ExitCode"], fields["Restarts"]) == ("FAILED", "3:0", "0"), (
    fields,
    output,
)
print(re.search("error: asked for 2 GPUs and waited 5 s.*", output)[0])
