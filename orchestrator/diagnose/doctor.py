"""The first minute on a new machine: every check in a process of its own, in words fit for a bug report."""

import getpass
import multiprocessing
import os
import platform
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...kernels.errors import NoMeasurement, TcsweepError
from ...results.store import Store
from ...results.store.locations import check_writable, folders
from ..ray.session import cluster, resolve_address, try_a_task
from . import machine_checks
from .machine_checks import SetupError

LIMIT_S = 90  # for one check
REPORT_IT = "Report it with this output"
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY", re.IGNORECASE)

State = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    check: str
    state: State  # a warning leaves measuring possible
    found: str
    remedy: str | None = None


def examine(store: Store = "runs", address: str | None = None) -> Iterator[Check]:
    """Runs the checks in turn. The points go straight to the first GPU, so they need no working Ray."""
    system = (
        f"Python {platform.python_version()}, {platform.system()} {platform.release()} {platform.machine()}"
    )
    yield Check("tcsweep", "ok", f"{version('tcsweep')}; {system}")
    driver, found = _check("driver", machine_checks.driver)
    yield driver
    compiler, _ = _check("compiler", machine_checks.nvrtc, found)
    yield compiler
    if compiler.state == "ok":
        yield _check("headers", machine_checks.headers, found)[0]
        disassembler, _ = _check("disassembler", machine_checks.disassembler, found)
    else:
        yield Check("headers", "skipped", "they need the compiler")
        disassembler = Check("disassembler", "skipped", "it needs the compiler")
    yield disassembler
    yield _check("NVML", machine_checks.nvml, miss="warning")[0]
    yield _check("cache", machine_checks.kernel_cache, miss="warning")[0]
    ray_remedy = "Check the address" if resolve_address(address) else "Run: pip install --force-reinstall ray"
    yield _check("Ray", _ray, address, remedy=ray_remedy)[0]
    yield _check("store", _store, store, remedy="Name another with --store")[0]
    for needed in (driver, compiler, disassembler):
        if needed.state != "ok":
            yield Check("points", "skipped", f"they need the {needed.check}")
            return
    for name, point in machine_checks.first_points(found.cards[0]).items():
        yield _check(name, machine_checks.verified, point)[0]


def _ray(address: str | None) -> str:
    with cluster(address):
        release, gpus = try_a_task()
        where = "the cluster" if resolve_address(address) else "an embedded node"
        return f"{release} ran a task on {where} with {gpus:.0f} GPUs"


def _store(store: Store) -> str:
    found = folders(store)
    for folder in found:
        check_writable(folder)
    return ", ".join(
        f"{folder} is {'writable' if isinstance(folder, Path) else 'reachable'}" for folder in found
    )


def _check(
    name: str, ask: Callable[..., Any], *arguments: Any, miss: State = "failed", remedy: str = REPORT_IT
) -> tuple[Check, Any]:
    """Runs one check in a child process, since a broken driver or wheel may crash or hang it."""
    answers, to_parent = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(to_parent, ask, arguments))
    child.start()
    to_parent.close()
    try:
        answer = answers.recv() if answers.poll(LIMIT_S) else SetupError(f"no answer in {LIMIT_S} s")
    except EOFError:
        child.join(1)
        answer = SetupError(f"the check crashed, with exit code {child.exitcode}")
    finally:
        child.kill()
        child.join(5)
        answers.close()
    if isinstance(answer, SetupError):
        return Check(name, miss, redacted(answer.cause), redacted(answer.remedy or remedy)), None
    return Check(name, "ok", redacted(str(answer))), answer


def _answer(to_parent: Connection, ask: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    for stream in (1, 2):  # what a library prints there could name the user
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        to_parent.send(ask(*arguments))
    except SetupError as fault:
        to_parent.send(fault)
    except (TcsweepError, NoMeasurement) as error:
        to_parent.send(SetupError(str(error)))
    except Exception as error:  # whatever is broken is the finding
        to_parent.send(SetupError(f"{type(error).__name__}: {error}"))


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
