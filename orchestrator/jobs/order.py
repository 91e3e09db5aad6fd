"""What `submit` and a detached driver share: an order in a folder, and two lines of the driver's log."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ORDER_NAME = "order.json"
CODE_NAME = "code.pickle"
_MARK = "tcsweep-job "


@dataclass(frozen=True)
class JobRequest:
    run: str
    store: str
    manifest: dict[str, Any] | None  # None to resume the run
    address: str | None  # of the cluster; None is the job's own, or an embedded node
    wait_s: float
    job: dict[str, Any]  # for the run's state: where its log is, and its job server
    version: str  # of the tcsweep that wrote it

    def write(self, folder: Path, code: bytes | None) -> None:
        """`code` is a pickle of the device, and of the workloads from outside the package."""
        (folder / ORDER_NAME).write_text(json.dumps(asdict(self)), encoding="utf-8")
        if code:
            (folder / CODE_NAME).write_bytes(code)


def events(log: str) -> dict[str, Any]:
    """What the driver has told: `began`, a run's id, with its `store`; and `ended`, how it did."""
    lines = [
        line for line in log.splitlines(keepends=True) if line.startswith(_MARK) and line.endswith("}\n")
    ]
    return {key: value for line in lines for key, value in json.loads(line.removeprefix(_MARK)).items()}


def tell(**event: Any) -> None:
    print(f"\n{_MARK}{json.dumps(event)}", flush=True)
