"""What happened to each GPU besides its rows: the manifest's `health`, its rule, and the view `cards`."""

from collections.abc import Iterator, Sequence

from ..lazy import pa
from ..store import StoredRun
from ..store.schema import Record
from ..words import counted

IDENTITY = ("gpu_index", "pci_address", "serial")
COUNTERS = ("ecc_corrected", "ecc_uncorrected", "remapped_rows", "remap_pending", "remap_failed")
COUNTERS += ("pcie_generation", "pcie_width", "pcie_replays")


def updated(record: Record, readings: Sequence[Record], fault: str | None) -> Record:
    """A GPU's record, with further readings of `Telemetry.health` and a further fault."""
    record = record | {"faults": [*record.get("faults", ()), *filter(None, [fault])]}
    for reading in readings:
        first = {name: reading.get(name) for name in IDENTITY}
        first |= {f"{name}_before": reading.get(name) for name in COUNTERS}
        record = first | record | {f"{name}_after": reading.get(name) for name in COUNTERS}
        record["denied"] = reading.get("denied", [])
        if reading.get("xids") is not None:
            record["xids"] = [*record.get("xids", ()), *reading["xids"]]
    return record


def troubles(record: Record) -> Iterator[str]:
    """Why a GPU with this record has failed, whatever its rows say. Corrected errors are only counted."""

    def rise(name: str) -> int:
        before, after = record.get(f"{name}_before"), record.get(f"{name}_after")
        return 0 if before is None or after is None else after - before

    if faults := record.get("faults"):
        yield f"{counted(len(faults), 'fault')}: {faults[0].splitlines()[0]}"
    if xids := record.get("xids"):
        yield f"Xid {', '.join(map(str, dict.fromkeys(xids)))}"
    if rise("ecc_uncorrected") > 0:
        yield counted(rise("ecc_uncorrected"), "uncorrected ECC error")
    if record.get("remap_failed_after"):
        yield "a row of its memory could not be remapped"
    if record.get("remap_pending_after"):
        yield "a row of its memory waits for a reset to be remapped"
    if rise("pcie_width") < 0:
        yield f"its PCIe link fell from x{record['pcie_width_before']} to x{record['pcie_width_after']}"


def cards_table(runs: Sequence[StoredRun]) -> "pa.Table":
    """A row for each GPU that a run had or could not open. sql/cards_view.sql adds what its rows say."""
    texts = ("run_id", "tag", "sweep", "host", "gpu_uuid", "gpu_name", "pci_address", "serial", "unopened")
    numbers = ("gpu_index", *(f"{name}_{when}" for name in COUNTERS for when in ("before", "after")))
    types = {"created_at": pa.timestamp("us", tz="UTC")} | dict.fromkeys(texts, pa.string())
    types |= dict.fromkeys(numbers, pa.int64()) | dict.fromkeys(("faults", "denied"), pa.list_(pa.string()))
    records = [
        {"run_id": run.run_id, "created_at": run.created_at, "tag": run.tag, "sweep": run.sweep}
        | card
        | {"unopened": card.get("reason")}
        | run.health.get(card.get("gpu_uuid", ""), {})
        for run in runs
        for card in (*run.cards, *run.unopened)
        if not run.is_prediction
    ]
    return pa.Table.from_pylist(records, pa.schema(types | {"xids": pa.list_(pa.int64())}))
