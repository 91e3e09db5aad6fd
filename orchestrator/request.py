"""What a run was asked to do, checked before anything starts. As JSON, it is what `submit` sends."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import combinations
from typing import Any

from ..kernels.errors import BadInput
from ..kernels.hardware.gpus import by_key
from ..results.store.manifest import Manifest, new_run_id
from ..sweeps import Sweep
from ..workers.device import Card
from .ray.session import redact

Spec = str | os.PathLike[str] | Sweep | Mapping[str, Any]


@dataclass(frozen=True)
class Choice:
    """The cards that a driver looks for."""

    least: int
    most: int | None
    wanted: Callable[[Card], bool] | None
    asked: str  # in words

    @classmethod
    def of(cls, gpus: int | None, gpu_model: str | None) -> "Choice":
        if gpus is not None and gpus < 1:
            raise BadInput(f"--gpus must be at least 1, not {gpus}")
        asked = "a GPU" if (gpus or 1) == 1 else f"{gpus} GPUs"
        if gpu_model is None:
            return cls(gpus or 1, gpus, None, asked)
        return cls(gpus or 1, gpus, partial(is_model, text=gpu_model), f"{asked} of the model {gpu_model!r}")


def load(spec: Spec, overrides: Sequence[str]) -> Sweep:
    if isinstance(spec, Sweep):
        return Sweep.from_data(spec.to_data(), overrides) if overrides else spec
    return Sweep.from_data(spec, overrides) if isinstance(spec, Mapping) else Sweep.load(spec, overrides)


def new_manifest(
    sweep: Sweep,
    *,
    address: str | None,
    gpus: int | None,
    gpu_model: str | None,
    predict: str | Sequence[str] | None,
    tag: str | None,
) -> Manifest:
    """A run that has no cards yet."""
    models = _models(predict)
    if models and (gpus is not None or gpu_model is not None):
        raise BadInput("--predict uses no card, so it does not go with --gpus or --gpu-model")
    if tag is not None and (not tag.strip() or not tag.isprintable() or tag in ("latest", "previous")):
        raise BadInput(f"{tag!r} cannot be a tag: it must be printable text, and not `latest` or `previous`")
    Choice.of(gpus, gpu_model)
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
        expected_rows=sweep.expected_rows(),  # whichever card comes
        address=redact(address),
        gpus=gpus,
        gpu_model=gpu_model,
    )


def checked_wait(wait_s: float | None) -> float:
    if wait_s is not None and (math.isnan(wait_s) or wait_s < 0):
        raise BadInput(f"--wait takes a number of seconds, 0 or more, not {wait_s:g}")
    return wait_s or 0.0


def is_model(card: Card, text: str) -> bool:
    """By the table's key, or by whole words of the driver's name: `a10` is no A100."""
    words = partial(re.findall, "[a-z0-9]+")
    name = words(card.gpu_name.lower())
    runs = {"".join(name[start:end]) for start, end in combinations(range(len(name) + 1), 2)}
    return "".join(words(text.lower())) in runs | {card.gpu_model and "".join(words(card.gpu_model))}


def _models(predict: str | Sequence[str] | None) -> list[str] | None:
    if predict is None:
        return None
    names = [name for name in (predict.split(",") if isinstance(predict, str) else predict) if name.strip()]
    if not names:
        raise BadInput("--predict needs at least one GPU model, as in --predict a100,h100")
    return list(dict.fromkeys(str(by_key(name).key) for name in names))
