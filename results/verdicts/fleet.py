"""Which card of a fleet is bad. Each point of each card is judged by the rules of sql/fleet.sql."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ...kernels.errors import BadInput, Exit
from ...kernels.row import Flag
from .. import sql
from ..db import Scratch, fetch
from ..descriptions import POINT_COLUMNS, describe
from ..store.locations import Store
from ..store.part import noting_damage
from ..store.runs import StoredRun, newest
from ..store.schema import Record
from ..thresholds import FLEET_THRESHOLD, require_fraction
from ..words import counted
from . import Verdict, health, no_measurements
from .medians import MEASURES, copy_rows, rows_view, slices

if TYPE_CHECKING:
    import pandas as pd

MIN_CARDS = 3  # two that agree may both be slow
VERDICTS = ("failed", "slow", "inconclusive", "too_few", "ok")

_FLAGGED = [f"list_contains(flags, '{Flag.INTERNAL_ERROR}') IS TRUE AS is_bug"]
_FLAGGED += [f"list_contains(flags, '{Flag.BRIEF}') IS TRUE AS is_brief"]
# A median over a burn-in would hide a GPU that slows late.
_SLOWEST_ROUNDS = "QUALIFY rate IS NULL OR rate = min(rate) OVER (PARTITION BY side, point_id, gpu_uuid)"


@dataclass(frozen=True)
class Fleet(Verdict):
    cards: "pd.DataFrame"  # one line a card, the worst first
    runs: dict[str, datetime]  # that were judged, and when each began
    baseline: tuple[str, ...]  # its runs
    damaged: frozenset[str]  # files that were left out

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.cards["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def exit_code(self) -> Exit:
        counts = self.counts
        failed = counts["slow"] or counts["failed"] or self.damaged
        return Exit.of(failed=failed, unjudged=counts["ok"] < len(self.cards))


@dataclass
class _FleetCard:
    uuid: str | None  # None for a card that could not be opened far enough to tell
    host: str | None  # None for a missing one that nothing tells of
    gpu_name: str | None
    expected_rows: int = 0
    absence: str | None = None  # why it took no part
    bug: str | None = None  # in tcsweep, which is never held against a card
    found: Record = field(default_factory=dict)  # its line of sql/fleet_cards.sql
    records: list[Record] = field(default_factory=list)  # of its health in each run

    @property
    def rows(self) -> int:
        return self.found.get("rows", 0)


def fleet(
    run: str,
    store: Store = "runs",
    *,
    threshold: float = FLEET_THRESHOLD,
    baseline: str | None = None,
    store_a: Store | None = None,
) -> Fleet:
    """A verdict on each card of a run. A card is slow if any point is `threshold` under its model's norm.

    `baseline` is a run of known good cards, perhaps in `store_a`. It gives a second norm.
    """
    import pandas as pd

    require_fraction("threshold", threshold)
    if store_a is not None and baseline is None:
        raise BadInput("--store-a names the baseline's store, so it needs --baseline")
    with noting_damage() as damaged:
        runs = newest(store, run)
        good_runs = [] if baseline is None else newest(store_a or store, baseline)
        if [one.path for one in good_runs] == [one.path for one in runs]:
            raise BadInput(f"the baseline {baseline!r} is the run {run!r} itself; name an earlier, good run")
        survey = _survey(runs, good_runs, threshold)
    cards = _expected_cards(runs, good_runs)
    for found in survey:
        card = cards.setdefault(
            found["gpu_uuid"], _FleetCard(found["gpu_uuid"], found["host"], found["gpu_name"])
        )
        card.found, card.bug = found, card.bug or found["bug"]
    if not cards:
        raise no_measurements(runs, has_predictions=False)
    any_measured = any(found["measured"] for found in survey)
    if good_runs and any_measured and not damaged and not any(found["baseline"] for found in survey):
        raise BadInput(
            f"the baseline {baseline!r} measured none of the points of {run!r} on the same GPU model; "
            "give a run of the same sweep on a good GPU of that model"
        )
    everyone = list(cards.values())
    everyone += _missing_from_baseline(everyone, good_runs)
    everyone += _missing_from_count(everyone, max(run.gpus or 0 for run in runs))
    # While no GPU has all its rows, the run was cut short or goes on, and none is to blame for that.
    is_cut_short = any_measured and all(card.rows < card.expected_rows for card in everyone if card.rows)
    began = {run.id: run.created_at for run in runs}
    when = {"run_id": ", ".join(began), "run_time": min(began.values())}
    lines = [_line(card, *_verdict(card, any_measured, is_cut_short, bool(good_runs))) for card in everyone]
    lines.sort(key=lambda line: (VERDICTS.index(line["verdict"]), line["host"] or "", line["gpu_uuid"] or ""))
    table = pd.DataFrame(lines).astype({"gpu_index": "Int64"}).assign(**when)
    is_used = {"baseline_rate": bool(good_runs), "unverified": any(table["unverified"])}
    table = table.drop(columns=[name for name, used in is_used.items() if not used])
    return Fleet(table, began, tuple(one.id for one in good_runs), frozenset(damaged))


def _survey(runs: Sequence[StoredRun], good_runs: Sequence[StoredRun], threshold: float) -> list[Record]:
    scratch, sides = Scratch(), {"a": good_runs, "b": runs} if good_runs else {"b": runs}
    described = (*POINT_COLUMNS, "host", "reason", *_FLAGGED, "throttle_reasons", "temperature_c")
    counts = copy_rows(scratch, sides, {"a": _FLAGGED, "b": described})
    with scratch.connect() as connection:
        connection.execute(rows_view(scratch, sides))
        for one in fetch(connection, "SELECT side FROM rows WHERE is_predicted LIMIT 1"):
            raise no_measurements(sides[one["side"]], has_predictions=True)
        rows = "SELECT *, point_id AS point FROM rows WHERE NOT is_bug "
        rows += _SLOWEST_ROUNDS if any(run.spec.get("duration_s") for run in runs) else ""
        judging = sql.load("fleet", threshold=f"{float(threshold)}::DOUBLE", min_cards=MIN_CARDS)
        count, more = sum(counts.values()), ("per_cycle", "is_brief")
        for _ in slices(scratch, connection, rows, count, MEASURES, *more, max_dip=2 * threshold):
            connection.execute(judging)
        return fetch(connection, sql.load("fleet_cards", point_columns=POINT_COLUMNS))


def _expected_cards(runs: Sequence[StoredRun], good_runs: Sequence[StoredRun]) -> dict[Any, _FleetCard]:
    """The cards that the runs wanted, since one that was never opened or was lost at once has no row."""
    cards: dict[Any, _FleetCard] = {}
    for run in runs:
        for card in run.cards:
            uuid = card["gpu_uuid"]
            if uuid:
                known = cards.setdefault(uuid, _FleetCard(uuid, card["host"], card["gpu_name"]))
                # A link that has been narrow since the host booted shows only beside the baseline's.
                record = run.health.get(uuid, {})
                widths = [one.health.get(uuid, {}).get("pcie_width_after") for one in good_runs]
                widest = max(filter(None, [*widths, record.get("pcie_width_before")]), default=None)
                known.records.append(record | {"pcie_width_before": widest})
                if run.placement == "every_gpu":
                    known.expected_rows += (run.expected_rows or 0) // len(run.cards)
        nameless: Counter[str] = Counter()  # counted on each host, so that several runs name the same ones
        for card in run.unopened:
            uuid, host, reason = card.get("gpu_uuid"), card["host"], card["reason"] or "no reason was given"
            nameless[host] += uuid is None
            known = cards.setdefault(
                uuid or (host, nameless[host]), _FleetCard(uuid, host, card.get("gpu_name"))
            )
            if Flag.INTERNAL_ERROR in card.get("flags", ()):
                known.bug, known.expected_rows = reason, 0
            else:
                known.absence = f"not opened: {reason}"
    return cards


def _missing_from_baseline(cards: Sequence[_FleetCard], good_runs: Sequence[StoredRun]) -> list[_FleetCard]:
    """The baseline's cards that the run lacks, unless a new card on the same host has taken the place.

    One that did not open gets its name from them. A baseline that shares no card and no host with the run is
    of another fleet, and only gives a norm.
    """
    known = {card["gpu_uuid"]: (card, run.health) for run in good_runs for card in run.cards}
    hosts, present = {card["host"] for card, _ in known.values()}, {card.uuid for card in cards}
    if not any(card.uuid in known or card.host in hosts for card in cards):
        return []
    missing, strangers = [], [card for card in cards if card.uuid not in known]
    for uuid in sorted(known.keys() - present):
        old, records = known[uuid]
        card = next((one for one in strangers if one.host == old["host"]), None)
        if card:
            strangers.remove(card)
        else:
            missing.append(
                card := _FleetCard(None, old["host"], None, absence="missing: it is in the baseline")
            )
        if not card.uuid:
            card.uuid, card.gpu_name = uuid, old["gpu_name"]
            card.records = [{name: records.get(uuid, {}).get(name) for name in health.IDENTITY}]
    return missing


def _missing_from_count(cards: Sequence[_FleetCard], expected: int) -> list[_FleetCard]:
    """What is still lacking of `--gpus`: on the hosts that have fewer than the fullest, if that adds up."""
    by_host, lacking = Counter(card.host for card in cards), expected - len(cards)
    gaps = list((Counter(dict.fromkeys(by_host, max(by_host.values()))) - by_host).elements())
    hosts = gaps if len(gaps) <= lacking else []
    absence = f"missing: --gpus was {expected}, and {len(cards)} were found"
    return [_FleetCard(None, host, None, absence=absence) for host in hosts + [None] * (lacking - len(hosts))]


def _verdict(
    card: _FleetCard, any_measured: bool, is_cut_short: bool, has_baseline: bool
) -> tuple[str, str | None, Record | None]:
    """The verdict, its cause, and the point that decided it."""
    troubles = (one for record in card.records for one in health.troubles(record))
    if faults := list(filter(None, [_fault(card, any_measured, is_cut_short), *troubles])):
        return "failed", "; ".join(fault.partition("\n")[0] for fault in faults), None
    worst_points = {"": card.found.get("peers"), "against the baseline: ": card.found.get("baseline")}
    worst_at = {worst["level"]: (norm, worst) for norm, worst in reversed(worst_points.items()) if worst}
    if 2 in worst_at:
        return "slow", worst_at[2][0] + _why_slow(worst_at[2][1]), worst_at[2][1]
    if seen := card.found.get("slowdown"):
        heat = f" at {seen['temperature_c']:.0f} °C" if seen["temperature_c"] else ""
        return "slow", f"a hardware slowdown{heat} ({', '.join(seen['reasons'])})", None
    if 1 in worst_at:
        return "inconclusive", worst_at[1][0] + "noise; run it again with more `repeats`", worst_at[1][1]
    if is_cut_short:
        return "inconclusive", f"the run is unfinished, with no fault in {counted(card.rows, 'row')}", None
    if card.bug is not None:
        return "too_few", f"a bug in tcsweep, not in the GPU: {card.bug}", None
    if card.found.get("unverified"):
        return "inconclusive", f"no answer was checked in {counted(card.found['unverified'], 'row')}", None
    if card.found.get("left_out"):
        lack = counted(card.found["left_out"], "point")
        return "too_few", f"the run lacks {lack} of the baseline; run the baseline's spec", None
    norm, points = card.found.get("baseline" if has_baseline else "peers"), card.found.get("points", 0)
    if norm and norm["points"] == points:
        return "ok", None, None
    unjudged = counted(points - (norm["points"] if norm else 0), "point")
    if has_baseline:
        return "too_few", f"the baseline lacks {unjudged} on this GPU model; give one that has them", None
    remedy = "give a --baseline, or run more GPUs with placement: every_gpu"
    return "too_few", f"{unjudged} ran on fewer than {MIN_CARDS} GPUs of this model; {remedy}", None


def _fault(card: _FleetCard, any_measured: bool, is_cut_short: bool) -> str | None:
    found = {"measured": 0, "bad": 0, "wrong": 0, "first_lacking": None} | card.found
    rows = counted(card.rows, "row")
    if card.absence:
        return card.absence
    if found["wrong"]:
        return f"wrong answers in {found['wrong']} of {rows}: {found['first_wrong']}"
    if found["bad"]:
        return f"{found['fault_status']} in {found['bad']} of {rows}: {found['fault_reason']}"
    if card.rows < card.expected_rows and not is_cut_short:
        return f"missing {card.expected_rows - card.rows} of {counted(card.expected_rows, 'row')}"
    # Where points are shared out, a good card may get none that can run.
    if not found["measured"] and card.bug is None and (card.expected_rows or not any_measured):
        return ", ".join(filter(None, ("measured nothing", found["first_lacking"])))
    return None


def _why_slow(worst: Record) -> str:
    reasons = worst["throttle_reasons"]
    if reasons and ("clock" in worst["cause"] or worst["cause"] == "time"):
        return f"{worst['cause']} ({', '.join(reasons)})"
    return worst["cause"]


def _line(card: _FleetCard, verdict: str, cause: str | None, decisive: Record | None) -> dict[str, Any]:
    peers, baseline = card.found.get("peers"), card.found.get("baseline")
    return {
        "gpu_uuid": card.uuid,
        "host": card.host,
        **{name: card.records[-1].get(name) if card.records else None for name in health.IDENTITY},
        "gpu_name": card.gpu_name,
        "verdict": verdict,
        **{f"relative_{name}": peers and peers[name] for name in ("rate", "work", "clock")},
        "baseline_rate": baseline and baseline["rate"],
        "points": max((one["points"] for one in (peers, baseline) if one), default=0),
        "unverified": card.found.get("unverified", 0),
        "cause": cause and cause.partition("\n")[0],
        "point": decisive and describe(decisive["point"]),
    }
