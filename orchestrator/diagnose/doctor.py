"""The first minute on a new machine: every check in a process of its own, in words fit for a bug report."""

import getpass
import multiprocessing
import os
import platform
import re
import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...kernels.errors import NoMeasurement, TcsweepError
from ...kernels.workloads import WORKLOADS
from ...results.store import Store
from ...results.store.locations import folders, writable
from ..ray.session import resolve_address, try_a_task
from . import machine_checks as checks

LIMIT_S = 90  # for one check
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY", re.IGNORECASE)
_GET_A_GPU = (
    "Install NVIDIA's driver 525 or later, or start the container with --gpus all, until nvidia-smi works. "
    "Meanwhile `tcsweep run quickstart --predict h100` and `--store builtin` need no GPU"
)
_GET_VOLTA_DISASSEMBLER = "Put one of CUDA 12 on PATH, such as conda-forge's cuda-nvdisasm=12"
_GET_NVML = "Rows get no power or temperature. A container needs `utility` in NVIDIA_DRIVER_CAPABILITIES"
_REPORT_IT = "If the checks above passed, the GPU is faulty or tcsweep has a bug: report it with this output"

State = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    check: str
    state: State  # a warning leaves measuring possible
    found: str
    remedy: str | None = None


def examine(store: Store = "runs", address: str | None = None) -> Iterator[Check]:
    """Runs the checks in turn. The points go straight to the first GPU, so they need no working Ray."""
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Check("tcsweep", "ok", f"{version('tcsweep')}; {system}")
    found = yield from _check("driver", checks.driver, _GET_A_GPU)
    target = found.cards[0].target if found else "sm_90a"
    # CUDA 13 needs driver 580, and has dropped Volta.
    extra = "cuda12" if found and (found.cuda < 13000 or target == "sm_70") else "cuda13"
    install = f'In an environment with no other CuPy, run: pip install "tcsweep[{extra}]"'
    reads = compiles = yield from _check("compiler", lambda: checks.nvrtc(target, found), install)
    if compiles:
        yield from _check("headers", lambda: checks.headers(target), install)
        remedy = _GET_VOLTA_DISASSEMBLER if target == "sm_70" else install
        reads = yield from _check("disassembler", lambda: checks.disassembler(target), remedy)
    else:
        yield from (Check(name, "skipped", "the compiler is needed") for name in ("headers", "disassembler"))
    yield from _check("NVML", checks.nvml, _GET_NVML, miss="warning")
    yield from _check("cache", checks.kernel_cache, "Name another with TCSWEEP_CACHE_DIR", miss="warning")
    remedy = "Check the address" if resolve_address(address) else "Run: pip install --force-reinstall ray"
    yield from _check("Ray", lambda: try_a_task(address), remedy if find_spec("ray") else install)
    yield from _check("store", lambda: _store(store), "Name another with --store")
    if not (found and reads):
        yield Check("points", "skipped", "they need the driver, the compiler and the disassembler")
        return
    for workload in WORKLOADS.values():
        for name, point in workload.smoke_tests(found.cards[0]).items():
            yield from _check(name, partial(checks.verified, point), _REPORT_IT)


def _store(store: Store) -> str:
    roots = map(writable, folders(store))
    return ", ".join(f"{root} is {'writable' if isinstance(root, Path) else 'reachable'}" for root in roots)


def _check(
    name: str, ask: Callable[[], Any], remedy: str, miss: State = "failed"
) -> Generator[Check, None, Any]:
    """Runs a check in a child, which a broken driver or wheel may crash or hang, and returns its answer."""
    answers, to_parent = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(to_parent, ask))
    with to_parent:
        child.start()
    try:
        answer, cause = answers.recv() if answers.poll(LIMIT_S) else (None, f"no answer in {LIMIT_S} s")
    except EOFError:
        child.join(1)
        answer, cause = None, f"the check crashed, with exit code {child.exitcode}"
    finally:
        child.kill()
        child.join(5)
    yield Check(name, "ok", redacted(str(answer))) if answer else Check(name, miss, redacted(cause), remedy)
    return answer


def _answer(to_parent: Connection, ask: Callable[[], Any]) -> None:
    for stream in (1, 2):  # what a library prints there could name the user
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        to_parent.send((ask(), None))
    except (TcsweepError, NoMeasurement, OSError) as error:
        to_parent.send((None, str(error).partition("; install")[0]))  # the remedy knows which extra
    except Exception as error:  # whatever is broken is the finding
        to_parent.send((None, f"{type(error).__name__}: {error}"))


def redacted(text: str) -> str:
    """The text without the user's name and home, the host's name, or a secret of the environment or a URL."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 6:
            text = text.replace(value, f"<{name}>")
    text = re.sub(r"[^\s/@]+(?::[^\s/@]*)?@", "<user>@", text)
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(r"(/home|/Users)/[^/\s]+", r"\1/<user>", text)
    text = re.sub(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", "<host>", text)
    with suppress(KeyError, OSError):  # a container's user may have no name
        # Only inside paths, since a user may be called `ray`.
        user = rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])"
        text = re.sub(r"\S*/\S*", lambda path: re.sub(user, "<user>", path[0]), text)
    return " ".join(text.split())
