"""A driver as a Ray job: sent to the head's job server, followed there, and stopped there."""

import logging
import os
import secrets
import shlex
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from ...kernels.errors import Unavailable
from ..errors import require
from . import head
from .session import redact, split_credentials
from .settings import replaced

T = TypeVar("T")

_PREFIX = "tcsweep-"
_ANSWER_LIMIT_S = 60
_STOP_LIMIT_S = 150  # to store the last rows, also in a bucket that is away; Ray's own is 3 s


class RayJob:
    def __init__(self, address: str, job_id: str | None = None) -> None:
        self._address, self.id = address, job_id or f"{_PREFIX}{secrets.token_hex(6)}"
        self.server = str(redact(address))
        self.log_command = shlex.join(["ray", "job", "logs", "--address", self.server, self.id])

    @classmethod
    def all(cls, address: str) -> list["RayJob"]:
        """tcsweep's jobs, newest first."""
        jobs = _ask(address, lambda client: client.list_jobs())
        ids = [str(job.submission_id) for job in sorted(jobs, key=lambda job: -(job.start_time or 0))]
        return [cls(address, job_id) for job_id in ids if job_id.startswith(_PREFIX)]

    def start(self, module: str, folder: Path) -> None:
        """Runs the module on the head, in a copy of the folder."""
        env = {"working_dir": str(folder), "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_LIMIT_S)}}
        job = {"entrypoint": f"exec python -Pm {module} .", "submission_id": self.id, "runtime_env": env}
        _ask(self._address, lambda client: client.submit_job(**job))

    def has_ended(self) -> bool:
        return _ask(self._address, lambda client: client.get_job_status(self.id).is_terminal())

    def log(self) -> str:
        """What the driver has printed, or else what Ray says of the job."""
        printed = _ask(self._address, lambda client: client.get_job_logs(self.id))
        return printed or _ask(self._address, lambda client: client.get_job_info(self.id).message) or ""

    def stop(self) -> None:
        _ask(self._address, lambda client: client.stop_job(self.id))


def _ask(address: str, request: Callable[[Any], T]) -> T:
    """Makes a request of the job server, for whose answer Ray's client would wait for ever."""
    require("ray", "aiohttp", extra="cluster")
    from ray.exceptions import AuthenticationError

    server, before = redact(address), logging.root.manager.disable
    logging.disable(max(before, logging.INFO))  # the client sets its own level, and tells of each upload
    try:
        return head.within(_ANSWER_LIMIT_S, lambda: request(_client(address)))
    except AuthenticationError as error:
        hint = "a password is never stored, so give it in --address each time"
        raise Unavailable(f"cannot authenticate to a Ray job server at {server} ({hint}): {error}") from None
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        hint = "the head needs the extra `cluster`, and `--dashboard-host` to listen beyond itself"
        raise Unavailable(f"no Ray job server answers at {server} ({error}); {hint}") from None
    finally:
        logging.disable(before)


@cache
def _client(address: str) -> Any:
    from ray.job_submission import JobSubmissionClient

    server, login = split_credentials(address)
    headers = {"Authorization": f"Basic {b64encode(':'.join(login).encode()).decode()}"} if login else None
    with replaced(os.environ, RAY_API_SERVER_ADDRESS=server):  # or RAY_ADDRESS would override the argument
        return JobSubmissionClient(server, headers=headers)
