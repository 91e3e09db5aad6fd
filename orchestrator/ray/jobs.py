"""A driver as a Ray job: sent to the head's job server, followed there, and stopped there."""

import logging
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError

from ...kernels.errors import Unavailable
from . import private_api
from .session import split_credentials

_PREFIX = "tcsweep-"
_ANSWER_LIMIT_S = 30
_STOP_LIMIT_S = 150  # to store the last rows, also in a bucket that is away; Ray's own is 3 s


class RayJob:
    def __init__(self, address: str, job_id: str | None = None, client: Any = None) -> None:
        self.address, self.id = split_credentials(address)[0], job_id or f"{_PREFIX}{secrets.token_hex(6)}"
        self.log_command = shlex.join(["ray", "job", "logs", "--address", self.address, self.id])
        self._client = client or _connect(address)

    @classmethod
    def all(cls, address: str) -> list["RayJob"]:
        """tcsweep's jobs, newest first."""
        client = _connect(address)
        with _server_errors(address):
            found = sorted(client.list_jobs(), key=lambda job: -(job.start_time or 0))
        ids = [job.submission_id or "" for job in found]
        return [cls(address, job_id, client) for job_id in ids if job_id.startswith(_PREFIX)]

    def start(self, module: str, folder: Path) -> None:
        """Runs the module on the head, in a copy of the folder."""
        settings = {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_LIMIT_S)}
        with _server_errors(self.address), _quiet_uploads():
            self._client.submit_job(
                entrypoint=f"exec python -Pm {module} .",
                submission_id=self.id,
                runtime_env={"working_dir": str(folder), "env_vars": settings},
            )

    def has_ended(self) -> bool:
        with _server_errors(self.address):
            return self._client.get_job_status(self.id).is_terminal()

    def log(self) -> str:
        """What the driver has printed, or else what Ray says of the job."""
        with _server_errors(self.address):
            return self._client.get_job_logs(self.id) or self._client.get_job_info(self.id).message or ""

    def stop(self) -> None:
        with _server_errors(self.address):
            self._client.stop_job(self.id)


@contextmanager
def _quiet_uploads() -> Iterator[None]:
    """Silences the job client, which sets its own log level and tells of each package that it sends."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))
    try:
        yield
    finally:
        logging.disable(before)


def _connect(address: str) -> Any:
    if not find_spec("aiohttp"):
        raise Unavailable('reaching a job server needs the extra `cluster`: pip install "tcsweep[cluster]"')
    with _server_errors(address):
        return private_api.job_client(*split_credentials(address), _ANSWER_LIMIT_S)


@contextmanager
def _server_errors(address: str) -> Iterator[None]:
    address, _ = split_credentials(address)
    try:
        yield
    except AuthenticationError as error:
        hint = "a password is never stored, so give it in --address each time"
        raise Unavailable(f"cannot authenticate to a Ray job server at {address} ({hint}): {error}") from None
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        hint = "the head needs the extra `cluster`, and `--dashboard-host` to listen beyond itself"
        raise Unavailable(f"no Ray job server answers at {address} ({error}); {hint}") from None
