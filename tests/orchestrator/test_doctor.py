"""`tcsweep doctor` on a made-up machine. Its checks are forked, so they see what a test has patched."""

import getpass
import json
import os
import signal
import socket
import time
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest
from stand_in import fake_nvml
from tcsweep.kernels.hardware.gpus import GPUS, LIMITS
from tcsweep.kernels.toolchain import compiler
from tcsweep.kernels.workloads import WORKLOADS
from tcsweep.orchestrator.cli.application import app
from tcsweep.orchestrator.diagnose import doctor
from typer.testing import CliRunner

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
OK = {"status": "ok", "verified": True, "tflops": 61.2, "fraction_of_peak": 0.99, "flags": []}
NVRTC = doctor.nvrtc


def first_points(gpu):
    return {name: point for one in WORKLOADS.values() for name, point in one.smoke_tests(gpu).items()}


def libcuda(name=b"Tesla T4", attributes=(7, 5, 40), cuda=13000, count=2, init=0):
    def answering(value):
        return lambda to, *arguments: setattr(to.contents, "value", value(*arguments))

    known = dict(zip((doctor.MAJOR, doctor.MINOR, doctor.SM_COUNT), attributes, strict=True))
    return SimpleNamespace(
        cuInit=lambda _: init,
        cuDriverGetVersion=answering(lambda: cuda),
        cuDeviceGetCount=answering(lambda: count),
        cuDeviceGetAttribute=answering(lambda key, _: known[key]),
        cuDeviceGetName=lambda to, *_: setattr(to, "value", name),
    )


@pytest.fixture
def examined(monkeypatch, tmp_path):
    """A T4 on which all is well, until a test breaks something."""
    real = doctor.ctypes.CDLL
    monkeypatch.setattr(doctor, "headers", lambda _: "all")
    monkeypatch.setattr(doctor, "disassembler", lambda _: "13")
    monkeypatch.setattr(doctor, "nvrtc", lambda *_: "13")
    monkeypatch.setattr(doctor, "try_a_task", lambda _: "fine")
    monkeypatch.setattr(doctor, "open_card", lambda: SimpleNamespace(measure=lambda _: OK))

    def examine(*arguments, **driver):
        fake = libcuda(**driver)
        monkeypatch.setattr(
            doctor.ctypes,
            "CDLL",
            lambda name, **how: fake if "libcuda" in name else real(name, **how),
        )
        done = CliRunner().invoke(
            app, ["doctor", "--format", "json", *(arguments or ("--store", str(tmp_path)))]
        )
        return done.exit_code, {line["check"]: line for line in json.loads(done.stdout)}

    return examine


def test_a_sound_machine_gets_a_point_for_each_family(examined):
    code, checks = examined()
    assert code == 0 and checks["driver"]["found"] == "CUDA 13.0; 2 × Tesla T4 (sm_75, 40 SMs)"
    assert list(checks)[-3:] == ["wmma", "mma", "cublas"]
    assert checks["mma"]["found"] == "m16n8k8 verified, 61.2 TFLOP/s, 99% of the peak per clock"


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda _: __import__("no_such_ray"), "ModuleNotFoundError"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "crashed"),
        (lambda _: time.sleep(60), "no answer"),
    ],
)
def test_the_points_need_no_ray(examined, monkeypatch, broken, words):
    monkeypatch.setattr(doctor, "try_a_task", broken)
    monkeypatch.setattr(doctor, "LIMIT_S", 3)
    code, checks = examined()
    assert code == 3 and words in checks["Ray"]["found"] and "reinstall" in checks["Ray"]["remedy"]
    assert checks["wmma"]["state"] == "ok"


def test_a_wrong_point_and_a_store_that_is_a_file_fail(examined, monkeypatch, tmp_path):
    wrong = {"status": "rejected", "reason": "verification: off by 3"}
    monkeypatch.setattr(doctor, "open_card", lambda: SimpleNamespace(measure=lambda _: wrong))
    (tmp_path / "runs").touch()
    code, checks = examined("--store", str(tmp_path / "runs"))
    assert code == 3 and "off by 3" in checks["mma"]["found"] and "is a file" in checks["store"]["found"]


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        ({"init": 803}, "error 803"),
        ({"count": 0}, "no GPU"),
        ({"attributes": (6, 1, 28)}, "no GPU"),
        ({"cuda": 11080}, "too old"),
    ],
)
def test_without_a_usable_driver_the_points_are_skipped(examined, driver, words):
    code, checks = examined(**driver)
    assert code == 3 and words in checks["driver"]["found"] and checks["driver"]["remedy"]
    assert checks["points"]["state"] == "skipped"


@pytest.mark.parametrize("driver", [{"cuda": 12040}, {"attributes": (7, 0, 80), "name": b"Tesla V100"}])
def test_an_older_driver_or_volta_is_sent_to_cuda_12(examined, monkeypatch, driver):
    if compiler.nvrtc_version().startswith("12"):
        pytest.skip("this is CUDA 12")
    monkeypatch.setattr(doctor, "nvrtc", NVRTC)
    code, checks = examined(**driver)
    assert code == 3 and "tcsweep[cuda12]" in checks["compiler"]["remedy"]
    assert checks["headers"]["state"] == checks["points"]["state"] == "skipped"


@pytest.mark.parametrize("sm", LIMITS)
def test_each_architecture_has_points(sm):
    points = first_points(next(gpu for gpu in GPUS.values() if gpu.sm == sm))
    assert {"wmma", "mma", "cublas"} <= points.keys()
    assert ("wgmma" in points, "mma.sp" in points) == (sm == 90, sm >= 80)


def test_the_output_names_no_user_host_or_secret(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ray")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    monkeypatch.setattr(Path, "home", lambda: Path("/u/ray"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI")
    text = (
        "ray: /u/ray/runs /scratch/ray_1/x /home/ann/x on node7 key wJalrXUtnFEMI https://ann:pw@minio:9000"
    )
    assert doctor.redacted(text) == (
        "ray: ~/runs /scratch/<user>_1/x /home/<user>/x on <host> key <AWS_SECRET_ACCESS_KEY> https://<user>@minio:9000"
    )


def test_nvml_says_what_it_cannot_tell():
    refused = mock.Mock(side_effect=pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION))
    first = {"nvmlDeviceGetHandleByIndex": str, "nvmlDeviceGetUUID": lambda _: "GPU-x-0"}
    with fake_nvml(), mock.patch.multiple(pynvml, nvmlDeviceGetPowerUsage=refused, **first):
        assert doctor.nvml() == "driver 580.1, power_limit_w 700.0, power_w unknown, temperature_c 40.0"


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tcsweep {version('tcsweep')}\n"


@pytest.mark.gpu
def test_the_first_points_verify_on_this_card():
    points = first_points(doctor.driver().cards[0])
    assert all("verified" in doctor.verified(point) for point in points.values())
