"""What a run was asked to do, checked before anything starts."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ..kernels.errors import BadInput
from ..kernels.hardware.gpus import by_key, is_model
from ..results.store.manifest import Manifest, new_run_id
from ..sweeps import Sweep
from ..workers.actor import DeviceFactory
from ..workers.device import Card

Spec = str | os.PathLike[str] | Sweep | Mapping[str, Any]


@dataclass(frozen=True)
class RunOptions:
    """What one driver of a run is told, beside the manifest."""

    address: str | None
    wait_s: float
    device: DeviceFactory
    progress: bool = True
    job: dict[str, Any] = field(default_factory=dict)  # of a submitted run: its log, and its job server
    on_begin: Callable[[], None] = lambda: None  # tells the submitter that the run is in the store
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if not self.wait_s >= 0:
            raise BadInput(f"--wait takes a number of seconds, 0 or more, not {self.wait_s:g}")


@dataclass(frozen=True)
class GpuRequest:
    """The GPUs that a driver looks for, or the models that it predicts for instead."""

    min_gpus: int
    max_gpus: int | None
    text: str  # for a refusal
    wants: Callable[[Card], bool] = lambda _: True
    predict: Sequence[str] = ()
    expected: int = 0  # GPUs that are worth a wait, though it may begin with `min_gpus`

    @classmethod
    def of(cls, gpus: int | None, gpu_model: str | None) -> "GpuRequest":
        if gpus is not None and gpus < 1:
            raise BadInput(f"--gpus must be at least 1, not {gpus}")
        text = "a GPU" if (gpus or 1) == 1 else f"{gpus} GPUs"
        if gpu_model is None:
            return cls(gpus or 1, gpus, text)
        text += f" of the model {gpu_model!r}"
        return cls(gpus or 1, gpus, text, lambda card: is_model(gpu_model, card.gpu_name, card.gpu_model))


def load(spec: Spec, overrides: Sequence[str]) -> Sweep:
    if isinstance(spec, Sweep):
        return Sweep.from_data(spec.to_data(), overrides) if overrides else spec
    return Sweep.from_data(spec, overrides) if isinstance(spec, Mapping) else Sweep.load(spec, overrides)


def new_manifest(
    sweep: Sweep,
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    predict: str | Sequence[str] | None = None,
    tag: str | None = None,
) -> Manifest:
    """The manifest of a run that has no GPU yet. `address` is stored, so it must hold no password."""
    models = _models(predict)
    if models and (gpus is not None or gpu_model is not None):
        raise BadInput("--predict uses no GPU, so it does not go with --gpus or --gpu-model")
    if tag is not None and (not tag.strip() or not tag.isprintable() or tag in ("latest", "previous")):
        raise BadInput(f"{tag!r} cannot be a tag: it must be printable text, and not `latest` or `previous`")
    GpuRequest.of(gpus, gpu_model)
    now = datetime.now(UTC)
    return Manifest(
        run_id=new_run_id(now),
        tag=tag,
        sweep=sweep.name,
        created_at=now.isoformat(),
        spec=sweep.to_data(),
        placement=sweep.placement,
        predict=models,
        cards=[],
        expected_rows=sweep.expected_rows(),  # whichever GPU comes
        address=address,
        gpus=gpus,
        gpu_model=gpu_model,
    )


def _models(predict: str | Sequence[str] | None) -> list[str] | None:
    if predict is None:
        return None
    text = predict if isinstance(predict, str) else ",".join(predict)
    names = [name for name in text.split(",") if name.strip()]
    if not names:
        raise BadInput("--predict needs at least one GPU model, as in --predict a100,h100")
    return list(dict.fromkeys(str(by_key(name).key) for name in names))
