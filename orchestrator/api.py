"""`run`, `resume` and `cards`. Input is checked first; Ray and pyarrow load while the node starts."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..kernels.errors import BadInput, Unavailable
from ..kernels.hardware.gpus import by_key
from ..kernels.workloads import WORKLOADS
from ..results.store import BUILTIN, Store, find_run, locate
from ..results.store.manifest import Manifest
from ..sweeps import Sweep
from ..workers.actor import DeviceFactory, open_card, open_predictor, open_with
from ..workers.device import Card
from .errors import NO_GPU_HINT, Interrupted, Unfinished  # noqa: F401 (the package offers them)
from .outcome import Run
from .ray.connection import cluster, is_connected, local_gpu_count, resolve_address
from .scheduling.backlog import group_of

if TYPE_CHECKING:
    from .ray.crew import ActorSlot

Spec = str | os.PathLike[str] | Sweep | Mapping[str, Any]


def run(
    spec: Spec,
    *,
    store: Store = "runs",
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    predict: str | Sequence[str] | None = None,
    overrides: Sequence[str] = (),
    tag: str | None = None,
    progress: bool = True,
    device: DeviceFactory = open_card,
) -> Run:
    """Runs a sweep to its end and stores the rows.

    Raises `BadInput` or `Unavailable` if it cannot begin, `Unfinished` if points stay pending, and
    `Interrupted` after Ctrl-C or SIGTERM. Each actor calls `device` to take hold of its GPU.
    """
    began = time.monotonic()
    sweep = _load(spec, overrides)
    models = _models(predict)
    if models and (gpus is not None or gpu_model is not None):
        raise BadInput("--predict uses no card, so it does not go with --gpus or --gpu-model")
    if tag is not None and (not tag.strip() or not tag.isprintable() or tag in ("latest", "previous")):
        raise BadInput(f"{tag!r} cannot be a tag: it must be printable text, and not `latest` or `previous`")
    root = _writable(store)
    unopened: list[dict[str, Any]] = []

    with _slots(address, models, device, sweep, gpus, *_choice(gpus, gpu_model), unopened) as slots:
        from ..results.store.writer import new_run_id, sole_driver
        from .driver import drive

        found = [slot.card for slot in slots if slot.card]
        groups = {group_of(card, sweep.placement) for card in found}
        now = datetime.now(UTC)
        manifest = Manifest(
            run_id=new_run_id(now),
            tag=tag,
            sweep=sweep.name,
            created_at=now.isoformat(),
            spec=sweep.to_data(),
            placement=sweep.placement,
            predict=models,
            cards=[asdict(card) for card in found],
            expected_rows=sweep.count() * sweep.repeats * len(groups),
            address=address,
            gpus=gpus,
            unopened=unopened,
        )
        run_dir = root / manifest.run_id
        with ExitStack() as stack:
            try:
                run_dir.mkdir(parents=True)
                stack.enter_context(sole_driver(run_dir))
                manifest.write(run_dir)
            except OSError as error:
                raise Unavailable(f"cannot write to the store {root}: {error.strerror}") from None
            return drive(sweep, manifest, run_dir, slots, began=began, progress=progress)


def resume(
    run: str = "latest",
    *,
    store: Store = "runs",
    address: str | None = None,
    progress: bool = True,
    device: DeviceFactory = open_card,
) -> Run:
    """Measures the rows that a run lacks, on the cluster that it used unless `address` names another."""
    from ..results.store.writer import sole_driver
    from .ledger import Ledger

    began = time.monotonic()
    run_dir = find_run(_writable(store), run)
    manifest = Manifest.read(run_dir)
    sweep = Sweep.from_data(manifest.spec)
    with sole_driver(run_dir):
        ledger = Ledger.read(run_dir, manifest, sweep)
        if not ledger.open_groups:
            return Run(manifest.run_id, run_dir, dict(ledger.counts), manifest.expected_rows, ledger.cards)
        address = resolve_address(address, manifest.address) or "local"
        models = manifest.predict and [
            key for key in manifest.predict if by_key(key).name in ledger.open_groups
        ]
        asked = " or ".join(sorted(ledger.open_groups))
        with _slots(address, models, device, sweep, None, ledger.needs, asked) as slots:
            from .driver import drive

            return drive(
                sweep, manifest, run_dir, ledger.admit(slots), ledger=ledger, began=began, progress=progress
            )


def cards(
    *,
    address: str | None = None,
    gpus: int | None = None,
    gpu_model: str | None = None,
    device: DeviceFactory = open_card,
) -> list[Card]:
    """The cards that `run` would use with these arguments. Inside `cluster()` they share a start-up."""
    with _slots(address, None, device, None, gpus, *_choice(gpus, gpu_model)) as slots:
        return [slot.card for slot in slots if slot.card]


def _load(spec: Spec, overrides: Sequence[str]) -> Sweep:
    if isinstance(spec, Sweep):
        return Sweep.from_data(spec.to_data(), overrides) if overrides else spec
    return Sweep.from_data(spec, overrides) if isinstance(spec, Mapping) else Sweep.load(spec, overrides)


def _models(predict: str | Sequence[str] | None) -> list[str] | None:
    if predict is None:
        return None
    names = [name for name in (predict.split(",") if isinstance(predict, str) else predict) if name.strip()]
    if not names:
        raise BadInput("--predict needs at least one GPU model, as in --predict a100,h100")
    return list(dict.fromkeys(str(by_key(name).key) for name in names))


def _writable(store: Store) -> Path:
    root = locate(store)
    if root.resolve() == BUILTIN.resolve():
        raise BadInput("the store `builtin` is the package's own data set, and is read-only")
    existing = next(path for path in (root, *root.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        raise BadInput(f"the store {root} cannot be a folder, because {existing} is a file")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"cannot write to the store {root}: permission denied")
    return root


def _choice(gpus: int | None, gpu_model: str | None) -> tuple[Callable[[Card], bool] | None, str]:
    """Which cards are wanted, and the request in words."""
    if gpus is not None and gpus < 1:
        raise BadInput(f"--gpus must be at least 1, not {gpus}")
    asked = "a GPU" if (gpus or 1) == 1 else f"{gpus} GPUs"
    if gpu_model is None:
        return None, asked
    return partial(is_model, text=gpu_model), f"{asked} of the model {gpu_model!r}"


def is_model(card: Card, text: str) -> bool:
    """By the table's key, or by whole words of the driver's name: `a10` is no A100."""
    words = partial(re.findall, "[a-z0-9]+")
    name = words(card.gpu_name.lower())
    runs = {"".join(name[start:end]) for start, end in combinations(range(len(name) + 1), 2)}
    return "".join(words(text.lower())) in runs | {card.gpu_model and "".join(words(card.gpu_model))}


@contextmanager
def _slots(
    address: str | None,
    models: Sequence[str] | None,
    device: DeviceFactory,
    sweep: Sweep | None,
    count: int | None,
    wanted: Callable[[Card], bool] | None,
    asked: str,
    unopened: list[dict[str, Any]] | None = None,
) -> Iterator[list["ActorSlot"]]:
    def opener(factory: DeviceFactory) -> DeviceFactory:
        return partial(open_with, WORKLOADS[sweep.workload], factory) if sweep else factory

    timeout_s = sweep.timeout_s if sweep else 60.0
    here = 0  # GPUs for an embedded node to offer
    if not (models or is_connected() or resolve_address(address)):
        here = local_gpu_count()
        if not here:
            raise Unavailable(f"found no NVIDIA GPU on this machine; {NO_GPU_HINT}")
        if count and count > here:
            raise Unavailable(f"asked for {asked}, but this machine has {here}")
    with cluster(address, gpus=here, workers=len(models or ())), ThreadPoolExecutor(1) as background:
        from .ray.discovery import actors_for_models, actors_on_cards

        loading = background.submit(_load_writer)  # while this thread waits for the actors
        if models:
            opening = actors_for_models([opener(partial(open_predictor, key)) for key in models], timeout_s)
        else:
            opening = actors_on_cards(opener(device), timeout_s, count, wanted, asked, unopened)
        with opening as slots:
            loading.result()
            yield slots


def _load_writer() -> None:
    from ..results.store.writer import to_batch

    to_batch([{}])  # pyarrow's first conversion imports pandas, which takes longer than a short sweep
