"""Which card of a fleet is bad. Each point of each card is judged by the rules of sql/fleet.sql."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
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
from . import Verdict, no_measurements
from .medians import MEASURES, copy_rows, rows_view, slices

if TYPE_CHECKING:
    import pandas as pd

MIN_CARDS = 3  # two that agree may both be slow
VERDICTS = ("failed", "slow", "inconclusive", "too_few", "ok")

_IS_BUG = f"list_contains(flags, '{Flag.INTERNAL_ERROR}') IS TRUE AS is_bug"


@dataclass(frozen=True)
class Fleet(Verdict):
    cards: "pd.DataFrame"  # one line a card, the worst first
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
    host: str
    gpu_name: str | None
    expected_rows: int = 0
    absence: str | None = None  # why it took no part
    bug: str | None = None  # in tcsweep, which is never held against a card
    found: Record = field(default_factory=dict)  # its line of sql/fleet_cards.sql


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
    cards = _expected_cards(runs)
    for found in survey:
        card = cards.setdefault(
            found["gpu_uuid"], _FleetCard(found["gpu_uuid"], found["host"], found["gpu_name"])
        )
        card.found, card.bug = found, card.bug or found["bug"]
    if not cards:
        raise no_measurements(runs, has_predictions=False)
    any_measured = any(found["points"] for found in survey)
    if good_runs and any_measured and not damaged and not any(found["baseline"] for found in survey):
        raise BadInput(
            f"the baseline {baseline!r} measured none of the points of {run!r} on the same GPU model; "
            "give a run of the same sweep on a good card of that model"
        )
    everyone = [*cards.values(), *_missing_cards(list(cards.values()), good_runs)]
    lines = [_line(card, *_verdict(card, any_measured, bool(good_runs))) for card in everyone]
    lines.sort(key=lambda line: (VERDICTS.index(line["verdict"]), line["host"] or "", line["gpu_uuid"] or ""))
    table = pd.DataFrame(lines)
    is_used = {"baseline_rate": bool(good_runs), "unverified": any(table["unverified"])}
    table = table.drop(columns=[name for name, used in is_used.items() if not used])
    return Fleet(table, tuple(one.id for one in good_runs), frozenset(damaged))


def _survey(runs: Sequence[StoredRun], good_runs: Sequence[StoredRun], threshold: float) -> list[Record]:
    scratch, sides = Scratch(), {"a": good_runs, "b": runs} if good_runs else {"b": runs}
    described = (*POINT_COLUMNS, "host", "reason", _IS_BUG, "throttle_reasons")
    counts = copy_rows(scratch, sides, {"a": [_IS_BUG], "b": described})
    with scratch.connect() as connection:
        connection.execute(rows_view(scratch, sides))
        for one in fetch(connection, "SELECT side FROM rows WHERE is_predicted LIMIT 1"):
            raise no_measurements(sides[one["side"]], has_predictions=True)
        rows = "SELECT *, point_id AS point FROM rows WHERE NOT is_bug"
        judging = sql.load("fleet", threshold=f"{float(threshold)}::DOUBLE", min_cards=MIN_CARDS)
        count = sum(counts.values())
        for _ in slices(scratch, connection, rows, count, MEASURES, "per_cycle", max_dip=2 * threshold):
            connection.execute(judging)
        return fetch(connection, sql.load("fleet_cards", point_columns=POINT_COLUMNS))


def _expected_cards(runs: Sequence[StoredRun]) -> dict[Any, _FleetCard]:
    """The cards that the runs wanted, since one that was never opened or was lost at once has no row."""
    cards: dict[Any, _FleetCard] = {}
    for run in runs:
        for card in run.cards:
            uuid = card["gpu_uuid"]
            if uuid:
                known = cards.setdefault(uuid, _FleetCard(uuid, card["host"], card["gpu_name"]))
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


def _missing_cards(cards: Sequence[_FleetCard], good_runs: Sequence[StoredRun]) -> Iterator[_FleetCard]:
    """The baseline's cards that the run lacks, unless a new card on the same host has taken the place.

    A baseline that shares no card and no host with the run is of another fleet, and only gives a norm.
    """
    known = {card["gpu_uuid"]: card for run in good_runs for card in run.cards}
    hosts, present = {card["host"] for card in known.values()}, {card.uuid for card in cards}
    if not any(card.uuid in known or card.host in hosts for card in cards):
        return
    newcomers = Counter(card.host for card in cards if card.uuid not in known)
    for uuid, card in known.items():
        if uuid not in present:
            newcomers[card["host"]] -= 1
            if newcomers[card["host"]] < 0:
                yield _FleetCard(
                    uuid, card["host"], card["gpu_name"], absence="missing: it is in the baseline"
                )


def _verdict(
    card: _FleetCard, any_measured: bool, has_baseline: bool
) -> tuple[str, str | None, Record | None]:
    """The verdict, its cause, and the point that decided it."""
    fault = _fault(card, any_measured)
    if fault:
        return "failed", fault, None
    worst_points = {"": card.found.get("peers"), "against the baseline: ": card.found.get("baseline")}
    for verdict, level in (("slow", 2), ("inconclusive", 1)):
        for norm, worst in worst_points.items():
            if worst and worst["level"] == level:
                cause = _why_slow(worst) if level == 2 else "noise; run it again with more `repeats`"
                return verdict, norm + cause, worst
    if card.bug is not None:
        return "too_few", f"a bug in tcsweep, not in the card: {card.bug}", None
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
    remedy = "give a --baseline, or run more cards with placement: every_gpu"
    return "too_few", f"{unjudged} ran on fewer than {MIN_CARDS} cards of this model; {remedy}", None


def _fault(card: _FleetCard, any_measured: bool) -> str | None:
    found = {"rows": 0, "points": 0, "bad": 0, "wrong": 0, "first_lacking": None} | card.found
    rows = counted(found["rows"], "row")
    if card.absence:
        return card.absence
    if found["wrong"]:
        return f"wrong answers in {found['wrong']} of {rows}"
    if found["bad"]:
        return f"{found['fault_status']} in {found['bad']} of {rows}: {found['fault_reason']}"
    if found["rows"] < card.expected_rows:
        return f"missing {card.expected_rows - found['rows']} of {counted(card.expected_rows, 'row')}"
    # Where points are shared out, a good card may get none that can run.
    if not found["points"] and card.bug is None and (card.expected_rows or not any_measured):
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
        "gpu_name": card.gpu_name,
        "verdict": verdict,
        **{f"relative_{name}": peers and peers[name] for name in ("rate", "work", "clock")},
        "baseline_rate": baseline and baseline["rate"],
        "points": max((one["points"] for one in (peers, baseline) if one), default=0),
        "unverified": card.found.get("unverified", 0),
        "cause": cause and cause.partition("\n")[0],
        "point": decisive and describe(decisive["point"]),
    }
