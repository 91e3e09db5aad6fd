"""What happened to each GPU besides its rows: the manifest's `health`, its rule, and the view `cards`."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from ..lazy import pa
from ..store import StoredRun
from ..store.schema import Record
from ..words import counted

IDENTITY = ("gpu_index", "pci_address", "serial")
COUNTERS = ("ecc_corrected", "ecc_uncorrected", "remapped_corrected", "remapped_uncorrected")
COUNTERS += ("remap_pending", "remap_failed", "pcie_generation", "pcie_width", "pcie_replays")
_UNCORRECTED = {
    "ecc_uncorrected": "uncorrected ECC error",
    "remapped_uncorrected": "uncorrectable memory row",
}


def updated(record: Record, readings: Sequence[Record], fault: str | None) -> Record:
    """A GPU's record, with further readings of `Telemetry.health` and a further fault."""
    record = record | {"faults": [*record.get("faults", ()), *filter(None, [fault])]}
    for reading in readings:
        first = {name: reading.get(name) for name in IDENTITY}
        first |= {f"{name}_before": reading.get(name) for name in COUNTERS}
        record = first | record | {f"{name}_after": _worst(name, record, reading) for name in COUNTERS}
        record["denied"] = reading.get("denied", [])
        if reading.get("xids") is not None:
            record["xids"] = [*record.get("xids", ()), *reading["xids"]]
    return record


def _worst(name: str, record: Record, reading: Record) -> int | None:
    """A reset clears the counts, and a lost GPU has none. A link's generation falls whenever it idles."""
    known = [int(one) for one in (reading.get(name), record.get(f"{name}_after")) if one is not None]
    worst = {"pcie_width": min, "pcie_generation": itemgetter(0)}.get(name, max)
    return worst(known) if known else None


def gpus(run: StoredRun) -> list[Record]:
    """A record for each GPU that a run had or could not open."""
    about = {"run_id": run.run_id, "created_at": run.began, "tag": run.tag, "sweep": run.sweep}
    cards: list[Record] = [about | card | {"unopened": None} for card in run.cards]
    cards += [about | card | {"unopened": card["reason"] or "no reason was given"} for card in run.unopened]
    return [] if run.is_prediction else [card | run.health.get(card["gpu_uuid"], {}) for card in cards]


def troubles(record: Record, baseline_width: int | None) -> Iterator[str]:
    """Why a GPU with this record has failed, whatever its rows say. Corrected errors are only counted."""
    if record["unopened"]:
        yield f"not opened: {record['unopened']}"
    if faults := record.get("faults"):
        yield f"{counted(len(faults), 'fault')}: {faults[0]}"
    if xids := record.get("xids"):
        yield f"Xid {', '.join(map(str, dict.fromkeys(xids)))}"
    for name, noun in _UNCORRECTED.items():
        before, after = record.get(f"{name}_before"), record.get(f"{name}_after")
        if before is not None and after and after > before:
            yield counted(after - before, noun)
    if record.get("remap_failed_after"):
        yield "a row of its memory could not be remapped"
    if record.get("remap_pending_after"):
        yield "a row of its memory waits for a reset to be remapped"
    # A link that has been narrow since the host booted shows only beside the baseline's.
    before = max(record.get("pcie_width_before") or 0, baseline_width or 0)
    after = record.get("pcie_width_after")
    if after and after < before:
        yield f"its PCIe link fell from x{before} to x{after}"


def cards_table(runs: Sequence[StoredRun]) -> "pa.Table":
    """The records of all GPUs. sql/cards_view.sql adds what their rows say."""
    texts = ("run_id", "tag", "sweep", "host", "gpu_uuid", "gpu_name", "pci_address", "serial", "unopened")
    numbers = ("gpu_index", *(f"{name}_{when}" for name in COUNTERS for when in ("before", "after")))
    types = {"created_at": pa.timestamp("us", tz="UTC")} | dict.fromkeys(texts, pa.string())
    types |= dict.fromkeys(numbers, pa.int64()) | dict.fromkeys(("faults", "denied"), pa.list_(pa.string()))
    records = [record for run in runs for record in gpus(run)]
    return pa.Table.from_pylist(records, pa.schema(types | {"xids": pa.list_(pa.int64())}))
