"""The commands that run a sweep, as processes, each with its own embedded Ray node."""

import ipaddress
import os
import pty
import random
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pandas as pd
import psutil
import pytest
from tcsweep.kernels.errors import BadInput, Unavailable
from tcsweep.orchestrator import cancel, resume, run, submit, wait
from tcsweep.orchestrator.ray import session
from tcsweep.results import list_runs

KILLS = int(os.environ.get("TCSWEEP_TEST_KILLS", 5))
STAND_IN = [sys.executable, str(Path(__file__).parents[1] / "stand_in.py")]
TCSWEEP = [sys.executable, "-c", "from tcsweep.orchestrator.cli import main; main()"]
POINT = {"axes": {"instruction": "mma", "shape": "m16n8k16"}}


@contextmanager
def driver(folder, *arguments, program=STAND_IN, point_s=0.0, env=None):
    env = os.environ | {"STAND_IN_POINT_S": str(point_s), "CUDA_VISIBLE_DEVICES": "0,1"} | (env or {})
    env.pop("RAY_ADDRESS", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program, *arguments], cwd=folder, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def write_spec(folder, points):
    axes = f"{{instruction: mma, shape: m16n8k16, iterations: {{from: 1, to: {points}}}}}"
    (folder / "spec.yaml").write_text(f"axes: {axes}\n")


def processes_in(folder):
    """Ray's processes inherit the driver's folder, and keep it when they lose their parent."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()) == folder.resolve():
                found.append(process)
    return found


def comes_true(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def part_count(folder):
    return len(list(folder.glob("runs/*/part-*.parquet")))


def stored_numbers(folder):
    """By plain pandas, which plain DuckDB must agree with."""
    numbers = sorted(pd.read_parquet(folder / "runs").iterations)
    rows = duckdb.execute("select iterations from read_parquet(?) order by 1", [f"{folder}/runs/*/*.parquet"])
    assert [number for (number,) in rows.fetchall()] == numbers
    return numbers


@pytest.mark.hosts
def test_kill_9_at_random_moments_loses_and_doubles_nothing(tmp_path):
    points, chance = 1500 * KILLS, random.Random(9)
    write_spec(tmp_path, points)
    for kill in range(KILLS):
        command = ["resume", "latest"] if kill else ["run", "spec.yaml"]
        before = part_count(tmp_path)
        with driver(tmp_path, *command, point_s=0.004) as process:
            if kill % 3 != 2:  # every third kill comes during start-up
                assert comes_true(lambda before=before: part_count(tmp_path) > before)
            time.sleep(chance.uniform(0, 2.5 if kill % 3 == 2 else 1.5))
            assert process.poll() is None
            process.kill()
        assert wait(store=tmp_path / "runs").exit_code == 3
        numbers = stored_numbers(tmp_path)
        assert len(set(numbers)) == len(numbers) < points
        assert comes_true(lambda: not processes_in(tmp_path), limit_s=10), processes_in(tmp_path)
    with driver(tmp_path, "resume", "latest") as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert f"{points:,} rows: {points:,} ok" in output
    assert stored_numbers(tmp_path) == list(range(1, points + 1))
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stores_the_rows_and_prints_the_resume_command(tmp_path, number):
    write_spec(tmp_path, 100_000)
    with driver(tmp_path, "run", "spec.yaml", point_s=0.01) as process:
        assert comes_true(lambda: part_count(tmp_path) > 1)
        with pytest.raises(Unavailable, match="its driver is alive"):
            resume("latest", store=tmp_path / "runs")
        # Slurm and systemd send SIGTERM to all the processes of a job.
        for target in processes_in(tmp_path) if number == signal.SIGTERM else [process]:
            target.send_signal(number)
        _, errors = process.communicate()
    (run_dir,) = (tmp_path / "runs").iterdir()
    pending = 100_000 - len(stored_numbers(tmp_path))
    assert process.returncode == 130
    assert f"{pending:,} of 100,000 rows are pending" in errors
    assert f"tcsweep resume {run_dir.name} --store runs" in errors
    assert "Traceback" not in errors
    assert not processes_in(tmp_path)


SIGNAL_IN_RAY_INIT = """
import os, sys, time
from ray._private import worker
from tcsweep.orchestrator.cli import main

connect, number = worker.connect, int(sys.argv.pop(1))
worker.connect = lambda *a, **k: (connect(*a, **k), os.kill(os.getpid(), number), time.sleep(0.2))
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_ray_is_joined_does_not_crash_the_command(tmp_path, number):
    program = [sys.executable, "-c", SIGNAL_IN_RAY_INIT, str(int(number))]
    with driver(tmp_path, "run", "quickstart", "--predict", "h100", program=program) as process:
        _, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert not processes_in(tmp_path)


def test_a_closed_terminal_stops_the_run_as_sigterm_does(tmp_path):
    write_spec(tmp_path, 100_000)
    terminal, its_end = pty.openpty()
    env = os.environ | {"STAND_IN_POINT_S": "0.01", "CUDA_VISIBLE_DEVICES": "0,1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    in_terminal = ["env", "--default-signal=HUP", "setsid", "--ctty"]  # pytest may itself be under nohup
    process = subprocess.Popen(
        [*in_terminal, *STAND_IN, "run", "spec.yaml"], cwd=tmp_path, env=env, **streams
    )
    os.close(its_end)
    while part_count(tmp_path) < 2:
        os.read(terminal, 4096)
    os.close(terminal)
    assert process.wait() == 130
    stopped = wait(store=tmp_path / "runs")
    assert (stopped.exit_code, stopped.cause) == (130, "interrupted")
    assert stopped.counts == {"ok": len(stored_numbers(tmp_path))}


TWO_GPUS = """
import pynvml
pynvml.nvmlInit = pynvml.nvmlShutdown = lambda: None
pynvml.nvmlDeviceGetCount = lambda: 2
pynvml.nvmlDeviceGetHandleByIndex = pynvml.nvmlDeviceGetMaxMigDeviceCount = lambda _: 0
"""


def test_a_submitted_run_outlives_its_command_and_its_spec(tmp_path):
    write_spec(tmp_path, 100_000)
    store = tmp_path / "runs"
    (tmp_path / "sitecustomize.py").write_text(TWO_GPUS)  # for the driver, which is a program of its own
    env = {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with driver(tmp_path, "submit", "spec.yaml", point_s=0.01, env=env) as process:
        output, errors = process.communicate()
    (tmp_path / "spec.yaml").unlink()
    try:
        assert (process.returncode, output) == (0, f"{list_runs(store)[0]['run_id']}\n"), errors
        assert comes_true(lambda: list_runs(store)[0]["eta_s"])
        assert list_runs(store)[0]["state"] == "running"
    finally:
        stopped = cancel(store=store)
    assert 0 < len(stored_numbers(tmp_path)) == 100_000 - stopped.pending
    with driver(tmp_path, "wait", output.strip(), program=TCSWEEP) as process:
        _, errors = process.communicate()
    assert process.returncode == 130 and f"tcsweep resume {stopped.id} --store runs" in errors
    assert comes_true(lambda: not processes_in(tmp_path), limit_s=20)


def test_submit_tells_why_a_run_cannot_begin(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(Unavailable, match="found no NVIDIA GPU"):
        submit(POINT, store=tmp_path / "runs")
    with pytest.raises(BadInput, match="vanish with it"):
        submit(POINT, store="runs", address="http://127.0.0.1:8265")
    assert not (tmp_path / "runs").exists()


OVERLAPPING = """
import sys
from concurrent.futures import ThreadPoolExecutor
sys.path.insert(0, sys.argv[1])
from stand_in import StandIn, sweep_of
from tcsweep.orchestrator import api
from tcsweep.orchestrator.ray import session
session.local_gpus = lambda: ["0"]
with ThreadPoolExecutor() as pool:
    print([run.counts for run in pool.map(lambda n: api.run(sweep_of(n), device=StandIn()), (3, 4))])
"""


def test_runs_in_threads_share_the_embedded_node_and_take_turns_on_its_card(tmp_path):
    with driver(tmp_path, Path(__file__).parents[1], program=[sys.executable, "-c", OVERLAPPING]) as process:
        output, errors = process.communicate()
    assert output == "[{'ok': 3}, {'ok': 4}]\n", errors
    assert not processes_in(tmp_path)


@contextmanager
def recording_proxy():
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    with socketserver.TCPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        names = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        try:
            yield names | {name.upper(): value for name, value in names.items()}, requests
        finally:
            server.shutdown()


def addresses_of(processes):
    """Both ends of every socket."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            for link in process.net_connections():
                found |= {end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end}
    return found


def test_predicting_stays_on_loopback_and_stores_no_measurement(tmp_path):
    (tmp_path / "spec.yaml").write_text("axes: {instruction: [mma, wgmma], shape: [m16n8k16, m64n64k16]}\n")
    arguments = ("run", "spec.yaml", "--predict", "a100,H100", "--set", "warps_per_block=4,8")
    seen = set()
    with (
        recording_proxy() as (proxy, requests),
        driver(tmp_path, *arguments, program=TCSWEEP, env=proxy) as process,
    ):
        while process.poll() is None:
            seen |= addresses_of(processes_in(tmp_path))
            time.sleep(0.3)
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert requests == []
    assert seen and all(ipaddress.ip_address(address).is_loopback for address in seen)
    assert "Predicted by the model, not measured" in output
    frame = pd.read_parquet(tmp_path / "runs")
    assert frame.groupby(["gpu_model", "status"]).size().to_dict() == {
        ("a100", "predicted"): 2,
        ("a100", "unsupported"): 2,
        ("h100", "predicted"): 4,
    }
    assert frame[["tflops", "fma_per_clk_per_sm", "gpu_uuid"]].isna().all(axis=None)


def test_ray_starts_where_the_home_folder_cannot_be_written_and_tmpdir_is_long(tmp_path):
    write_spec(tmp_path, 3)
    (long := tmp_path / ("x" * 100)).mkdir()
    with driver(tmp_path, "run", "spec.yaml", env={"HOME": "/dev/null/home", "TMPDIR": str(long)}) as process:
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert stored_numbers(tmp_path) == [1, 2, 3]


def test_no_gpu_is_exit_3_with_a_hint_and_no_store(tmp_path):
    write_spec(tmp_path, 1)
    with driver(tmp_path, "run", "spec.yaml", program=TCSWEEP, env={"CUDA_VISIBLE_DEVICES": ""}) as process:
        _, errors = process.communicate()
    assert process.returncode == 3
    assert "no NVIDIA GPU" in errors and "--predict" in errors
    assert not (tmp_path / "runs").exists()


def test_a_bad_spec_leaves_no_process(tmp_path):
    (tmp_path / "spec.yaml").write_text("axes: {instruction: nothing}\n")
    with driver(tmp_path, "run", "spec.yaml", program=TCSWEEP) as process:
        assert process.wait() == 2
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "not one of its nodes")])
def test_an_address_that_cannot_be_joined_is_named(tmp_path, monkeypatch, listens, cause):
    monkeypatch.setattr(session, "ANSWER_LIMIT_S", 1)
    monkeypatch.setattr(psutil, "process_iter", lambda _: [])
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        if listens:
            mute.listen()
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"cannot join a Ray cluster at {address}: .*{cause}"):
            run(POINT, store=tmp_path, address=address)


STRANGER = "import ray, sys; ray.init(sys.argv[1], log_to_driver=False)"


def test_the_embedded_node_wants_its_token():
    with session.cluster("local", gpus=0):
        address = sys.modules["ray"].get_runtime_context().gcs_address
        env = os.environ | {"RAY_AUTH_TOKEN": "wrong", "RAY_NUM_REDIS_GET_RETRIES": "1"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        done = subprocess.run(
            [sys.executable, "-c", STRANGER, address], env=env, capture_output=True, timeout=90
        )
    assert done.returncode and b"token" in done.stderr.lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "builtin"}, "read-only"),
        ({"store": f"{__file__}/runs"}, "is a file"),
        ({"predict": "h1000"}, "nearest is h100"),
        ({"predict": " , "}, "at least one GPU model"),
        ({"predict": "h100", "gpus": 1}, "does not go with"),
        ({"wait_s": -1}, "0 or more"),
        ({"gpus": 0}, "at least 1"),
        ({"tag": "latest"}, "cannot be a tag"),
        ({"tag": "previous"}, "cannot be a tag"),
        ({"tag": "a\x1b[2J"}, "cannot be a tag"),
        ({"address": "ray://127.0.0.1:10001"}, "not HOST:PORT"),
        ({"address": "127.0.0.1"}, "not HOST:PORT"),
    ],
)
def test_bad_options_are_refused_before_ray_starts(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        run(POINT, **options)
    assert not list(tmp_path.iterdir())
