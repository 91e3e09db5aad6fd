"""A device without a GPU, for tests and benchmarks of the cluster. Its numbers are made up.

Run as a program, this is the `tcsweep` command with two stand-in cards.
"""

import os
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pynvml
from ray import cloudpickle
from tcsweep.kernels.errors import Rejected, Unavailable, Unsupported
from tcsweep.sweeps import Sweep
from tcsweep.workers.cuda.nvml import Telemetry
from tcsweep.workers.device import Card, DeviceFault

# The nodes cannot import this folder, as they could not a driver's own files.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

NODE_VARIABLE = "STAND_IN_NODE"  # "host:model,model": a model for each of the node's cards


def sweep_of(points, **fields):
    """A sweep whose points are numbered from 1 by their `iterations`."""
    axes = {"instruction": "mma", "shape": "m16n8k16", "iterations": {"from": 1, "to": points}}
    return Sweep.from_data({"name": "numbered", "axes": axes | fields.pop("axes", {})} | fields)


def card_of(host="here", index=0, model="Alpha", **fields):
    card = {
        "gpu_uuid": f"GPU-{host}-{index}",
        "gpu_name": f"Stand-in {model}",
        "gpu_model": None,
        "arch": "sm_90",
        "sm_count": 132,
        "host": host,
        "power_limit_w": None,
        "driver_version": "580.1",
        "nvrtc_version": "13.0",
        "tcsweep_version": version("tcsweep"),
        "nvdisasm_version": "13.0",
        "kernels_hash": "0" * 16,
    }
    return Card(**card | fields)


def watts_of(uuid):
    return 100.0 + int(uuid.rpartition("-")[2])


def fake_nvml(processes=1):
    """NVML for cards whose power tells their index, to be entered or started."""
    return mock.patch.multiple(
        pynvml,
        nvmlInit=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetHandleByUUID=lambda uuid: uuid,
        nvmlDeviceGetEnforcedPowerLimit=lambda _: 700_000,
        nvmlDeviceGetPowerUsage=lambda uuid: int(watts_of(uuid) * 1000),
        nvmlDeviceGetTemperatureV=lambda *_: 40,
        nvmlDeviceGetCurrentClocksEventReasons=lambda _: 0x1 | 0x4,
        nvmlDeviceGetComputeRunningProcesses=lambda _: [object()] * processes,
    )


@dataclass
class StandIn:
    """A device factory."""

    point_s: float = 0.0
    slow_while: str = ""  # a file. While it exists, a point takes a second longer.
    compile_s: dict = field(default_factory=dict)  # by host, paid once
    acts: dict = field(default_factory=dict)  # by point number: a case of `_misbehave`
    once: dict = field(default_factory=dict)  # the same, but only the first time on any card
    marks: Path | None = None  # a folder that remembers those first times
    broken: tuple = ()  # UUIDs of cards that fault on every point
    shut: dict = field(default_factory=dict)  # by UUID: a case of `_misbehave`, as the card is opened
    reopening: dict = field(default_factory=dict)  # the same, once a point of `once` has acted
    card: dict = field(default_factory=dict)  # fields of the card to replace
    nvml: bool = False
    imports: str = ""  # a file that it imports, as a library
    tells_pid: bool = False  # as the card's driver_version

    def __call__(self):
        unnamed = f"{os.environ.get('SLURMD_NODENAME', 'here')}:Alpha"
        host, _, models = os.environ.get(NODE_VARIABLE, unnamed).partition(":")
        index = int(os.environ.get("CUDA_VISIBLE_DEVICES") or 0)
        model = models.split(",")[index % len(models.split(","))]
        if self.nvml:
            fake_nvml().start()
        if self.imports:
            sys.path.append(str(Path(self.imports).parent))
            __import__(Path(self.imports).stem)
        pid = {"driver_version": str(os.getpid())} if self.tells_pid else {}
        device = StandInDevice(self, card_of(host, index, model, **self.card, **pid))
        device._misbehave(self.shut.get(device.card.gpu_uuid))
        if self.reopening and any((self.marks / str(number)).exists() for number in self.once):
            device._misbehave(self.reopening.get(device.card.gpu_uuid))
        return device


class StandInDevice:
    def __init__(self, script, card):
        self.script, self.card = script, card
        self.telemetry = Telemetry(card.gpu_uuid)
        self.compiled = False

    def prepare(self, points):
        pass

    def ready(self, point):
        if not self.compiled:
            time.sleep(self.script.compile_s.get(self.card.host, 0))
            self.compiled = True

    def measure(self, point):
        if self.card.gpu_uuid in self.script.broken:
            raise DeviceFault("uncorrectable ECC error")
        number = point.axes.get("iterations", 0)
        oddity = self._misbehave(self.script.acts.get(number) or self._first_time(number))
        if oddity:
            return _OUTCOME | {"reason": oddity}
        if self.script.slow_while and Path(self.script.slow_while).exists():
            time.sleep(1)
        if self.script.point_s:
            time.sleep(self.script.point_s)
        return _OUTCOME | {"tflops": 100.0 + number, "power_w": self.telemetry.latest().power_w}

    def _first_time(self, number):
        if number not in self.script.once or (self.script.marks / str(number)).exists():
            return None
        (self.script.marks / str(number)).touch()
        return self.script.once[number]

    def _misbehave(self, act):
        match act:
            case "trap":
                raise DeviceFault("an illegal instruction was encountered")
            case "hang":
                time.sleep(3600)
            case "pause":
                while not (self.script.marks / "go on").exists():
                    time.sleep(0.05)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "lose_node":
                import psutil

                psutil.Process().parent().kill()  # the raylet
                time.sleep(3600)
            case "bug":
                raise ZeroDivisionError("division by zero")
            case "unsendable":
                return threading.Lock()
            case "wrong":
                raise Rejected("the answer is wrong")
            case "unsupported":
                raise Unsupported("the card has no such instruction")
            case "lack":
                raise Unavailable("nvdisasm was not found")


# As many columns as a real row has, so that the benchmarks move as many bytes.
_OUTCOME = {
    **{"status": "ok", "flags": [], "path": "native", "bound": "issue", "occupancy_limiter": "warps"},
    **{"kernel_hash": "1" * 16, "sass_hash": "2" * 16, "tensor_opcode": "HMMA.16816.F32"},
    **{"samples_us": [50.1, 50.2, 50.3, 50.4], "throttle_reasons": []},
    **dict.fromkeys(("audited", "verified", "bounded", "resident"), True),
    **dict.fromkeys(("registers_per_thread", "smem_bytes", "spill_bytes", "max_blocks_per_sm"), 16),
    **dict.fromkeys(("warps_per_sm", "sms_used", "grid_blocks"), 4),
    **dict.fromkeys(("max_occupancy", "occupancy", "waves", "useful_fraction", "fraction_of_peak"), 0.5),
    **dict.fromkeys(("peak_fma_per_clk_per_sm", "model_fma_per_clk_per_sm", "fma_per_clk_per_sm"), 1024.0),
    **dict.fromkeys(("sm_clock_mhz", "time_us", "event_time_us", "noise", "max_rel_error"), 1.0),
    **dict.fromkeys(("observed_blocks_per_sm", "cycles_per_instruction", "temperature_c"), 1.0),
}


if __name__ == "__main__":
    from contextlib import nullcontext
    from functools import partial

    from tcsweep.orchestrator import api, cli
    from tcsweep.orchestrator.ray import embedded, session

    device = StandIn(point_s=float(os.environ.get("STAND_IN_POINT_S", 0)))
    device.slow_while = os.environ.get("STAND_IN_SLOW_WHILE", "")
    if dead := os.environ.get("STAND_IN_DEAD"):  # a card's index
        device.shut = {f"GPU-{socket.gethostname()}-{dead}": "lack"}
    session.local_gpus = lambda: ["0", "1"]
    embedded.keeper_ahead = nullcontext  # its node would find no GPU
    for name in ("run", "resume", "submit"):
        setattr(api, name, partial(getattr(api, name), device=device))
    cli.main()
