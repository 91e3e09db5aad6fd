"""Which card of a fleet is bad: each is held against the median of its own model, and against a baseline."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...kernels.errors import BadInput
from ...kernels.row import Flag
from ..descriptions import counted
from ..store import Store, StoredRun, newest
from ..store.schema import Record
from .readings import Reading, middle, read_rows, readings, records, spread

if TYPE_CHECKING:
    import pandas as pd

THRESHOLD = 0.05
MIN_CARDS = 3  # of two cards that disagree, neither is the norm
SPREAD_MARGIN = 3
BROKEN = ("rejected", "failed")
VERDICTS = ("failed", "slow", "too_few", "ok")


@dataclass(frozen=True)
class Fleet:
    cards: "pd.DataFrame"  # one line a card, the worst first
    baseline: tuple[str, ...] = ()  # its runs

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.cards["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def passed(self) -> bool:
        return not (self.counts["slow"] or self.counts["failed"])


@dataclass(frozen=True)
class _Standing:
    """One reading over the median of its point on the model's cards, in this run or in the baseline."""

    point_id: str
    speed: float
    work: float | None
    clock: float | None
    sms: float | None


@dataclass
class _Card:
    uuid: str | None  # None for a card that could not be opened far enough to tell
    host: str
    gpu_name: str | None
    expected_rows: int = 0
    unopened: str | None = None  # the reason
    bug: str | None = None  # in tcsweep, which kept the card from opening or from a row
    rows: list[Record] = field(default_factory=list)
    among_peers: list[_Standing] = field(default_factory=list)
    against_baseline: list[_Standing] = field(default_factory=list)


_Points = dict[tuple[str, str], list[Reading]]  # the measurements of each GPU model and point


def fleet(
    run: str,
    store: Store = "runs",
    *,
    threshold: float = THRESHOLD,
    baseline: str | None = None,
    store_a: Store | None = None,
) -> Fleet:
    """A verdict on each card of a run. A card is slow when it is `threshold` under its model's median.

    `baseline` is a run of known good cards, perhaps in `store_a`. Every card is held against its medians too.
    """
    import pandas as pd

    if not 0 < threshold < 1:
        raise BadInput(f"the threshold is {threshold}; give a fraction, such as 0.05 for 5%")
    if store_a is not None and baseline is None:
        raise BadInput("--store-a names the baseline's store, so it needs --baseline")
    runs = newest(store, run)
    has_cards = any(card["gpu_uuid"] for one in runs for card in one.cards)
    rows = read_rows(runs, ["throttle_reasons", "flags"], may_be_empty=has_cards)
    cards = _expected_cards(runs)
    for row in records(rows):
        uuid = row["gpu_uuid"]
        card = cards.setdefault(uuid, _Card(uuid, row["host"], row["gpu_name"]))
        if row["flags"] is not None and Flag.INTERNAL_ERROR in row["flags"]:
            card.bug, card.expected_rows = row["reason"], max(card.expected_rows - 1, 0)
        else:
            card.rows.append(row)

    good_runs = [] if baseline is None else newest(store_a or store, baseline)
    points, good = _points(readings(rows)), _points(readings(read_rows(good_runs)) if good_runs else [])
    if good_runs and points and points.keys().isdisjoint(good):
        raise BadInput(
            f"the baseline {baseline!r} measured none of the points of {run!r} on the same GPU model; "
            "give a run of the same sweep on a good card of that model"
        )
    for point, group in points.items():
        for one, standing in _standings(group, group) if len(group) >= MIN_CARDS else ():
            cards[one.gpu_uuid].among_peers.append(standing)
        for one, standing in _standings(group, good[point]) if point in good else ():
            cards[one.gpu_uuid].against_baseline.append(standing)

    lines, runnable = [], points.keys() | good.keys()
    for name in {card.gpu_name for card in cards.values()}:
        peers = [card for card in cards.values() if card.gpu_name == name]
        limits = (
            _limit([card.among_peers for card in peers], threshold),
            _limit([card.against_baseline for card in peers], threshold) if good_runs else None,
        )
        opened = sum(card.unopened is None for card in peers)
        lines += [_line(card, _fault(card, runnable, bool(points)), opened, *limits) for card in peers]
    lines.sort(key=lambda line: (VERDICTS.index(line["verdict"]), line["host"] or "", line["gpu_uuid"] or ""))
    return Fleet(pd.DataFrame(lines), tuple(one.id for one in good_runs))


def _expected_cards(runs: Sequence[StoredRun]) -> dict[Any, _Card]:
    """The cards that the runs wanted, since one that was never opened or was lost at once has no row."""
    cards: dict[Any, _Card] = {}
    for run in runs:
        for card in run.cards:
            if uuid := card["gpu_uuid"]:
                known = cards.setdefault(uuid, _Card(uuid, card["host"], card["gpu_name"]))
                if run.placement == "every_gpu":
                    known.expected_rows += (run.expected_rows or 0) // len(run.cards)
        nameless: Counter[str] = Counter()  # counted on each host, so that several runs name the same ones
        for card in run.unopened:
            uuid, host = card.get("gpu_uuid"), card["host"]
            nameless[host] += uuid is None
            known = cards.setdefault(uuid or (host, nameless[host]), _Card(uuid, host, card.get("gpu_name")))
            if Flag.INTERNAL_ERROR in card.get("flags", ()):
                known.bug, known.expected_rows = card["reason"], 0
            else:
                known.unopened = card["reason"] or "no reason was given"
    return cards


def _points(all_readings: Sequence[Reading]) -> _Points:
    points = defaultdict(list)
    for reading in all_readings:
        if reading.status == "ok" and reading.speed:
            points[reading.gpu_name, reading.point_id].append(reading)
    return dict(points)


def _standings(group: Sequence[Reading], norm: Sequence[Reading]) -> Iterator[tuple[Reading, _Standing]]:
    speed, work, clock, sms = (
        middle(getattr(one, name) for one in norm) for name in ("speed", "work", "clock", "sms")
    )
    for one in group:
        assert one.speed and speed
        ratios = _over(one.work, work), _over(one.clock, clock), _over(one.sms, sms)
        yield one, _Standing(one.point_id, one.speed / speed, *ratios)


def _quartile(standings: Sequence[_Standing]) -> _Standing | None:
    """The lower one: a weak card may show under the heaviest loads only, and one stray point among many is
    no evidence."""
    ranked = sorted(standings, key=lambda standing: standing.speed)
    return ranked[(len(ranked) - 1) // 4] if ranked else None


def _limit(cards: Sequence[Sequence[_Standing]], threshold: float) -> float:
    """Healthy cards scatter, which widens the limit. The cap keeps many bad cards from hiding one another."""
    scatter = spread([standing.speed for card in cards if (standing := _quartile(card))])
    return min(max(threshold, SPREAD_MARGIN * scatter), 2 * threshold)


def _line(
    card: _Card, fault: str | None, peers: int, limit: float, baseline_limit: float | None
) -> dict[str, Any]:
    standing, against = _quartile(card.among_peers), _quartile(card.against_baseline)
    if fault:
        verdict, cause = "failed", fault
    elif standing and standing.speed < 1 - limit:
        verdict, cause = "slow", _why_slow(card, standing, limit)
    elif against and baseline_limit and against.speed < 1 - baseline_limit:
        verdict, cause = "slow", f"against the baseline: {_why_slow(card, against, baseline_limit)}"
    elif against or (standing and not baseline_limit):
        verdict, cause = "ok", None
    elif standing:
        verdict, cause = "ok", "among its peers only: the baseline lacks this model"
    elif card.bug:
        verdict, cause = "too_few", f"a bug in tcsweep, not in the card: {_first_line(card.bug)}"
    elif peers < MIN_CARDS:
        verdict, cause = "too_few", f"{counted(peers, 'card')} of this model; a median needs {MIN_CARDS}"
    else:
        verdict, cause = "too_few", f"no point was measured on {MIN_CARDS} cards; use placement: every_gpu"
    return {
        "gpu_uuid": card.uuid,
        "host": card.host,
        "gpu_name": card.gpu_name,
        "verdict": verdict,
        "relative_rate": standing and standing.speed,
        "relative_work": standing and standing.work,
        "relative_clock": standing and standing.clock,
        **({"baseline_rate": against and against.speed} if baseline_limit else {}),
        "points": max(len(card.among_peers), len(card.against_baseline)),
        "cause": cause,
    }


def _fault(card: _Card, runnable: Container[object], any_measured: bool) -> str | None:
    """`runnable` has the points that some card of each model measured."""
    if card.unopened:
        return f"not opened: {_first_line(card.unopened)}"
    rows = counted(len(card.rows), "row")
    lacking = [row for row in card.rows if row["status"] != "ok"]
    bad = [row for row in lacking if row["status"] in BROKEN or (card.gpu_name, row["point_id"]) in runnable]
    if wrong := sum(row["verified"] is False for row in bad):
        return f"wrong answers in {wrong} of {rows}"
    if bad:
        return f"{bad[0]['status']} in {len(bad)} of {rows}: {_first_line(bad[0]['reason'])}"
    if len(card.rows) < card.expected_rows:
        return f"missing {card.expected_rows - len(card.rows)} of {counted(card.expected_rows, 'row')}"
    # Where points are shared out, a sound card may get none that can run.
    if len(lacking) == len(card.rows) and not card.bug and (card.expected_rows or not any_measured):
        why = "".join(f", {row['status']}: {_first_line(row['reason'])}" for row in lacking[:1])
        return f"measured nothing{why}"
    return None


def _first_line(reason: str | None) -> str:
    return (reason or "").partition("\n")[0]


def _why_slow(card: _Card, standing: _Standing, limit: float) -> str:
    rows = [row for row in card.rows if row["point_id"] == standing.point_id]
    notes = Counter(
        note for row in rows if row["throttle_reasons"] is not None for note in row["throttle_reasons"]
    )
    throttled = f" ({', '.join(notes)})" if notes else ""
    if standing.work is None or standing.clock is None:
        causes = [f"time{throttled}"]
    else:
        losses = {f"clock{throttled}": 1 - standing.clock, "work per cycle": 1 - standing.work}
        losses["SMs used"] = 1 - (standing.sms or 1)
        worst = max(losses.values())
        causes = [cause for cause, loss in losses.items() if loss == worst or loss > limit]
    shared = any(row["flags"] is not None and "other_process" in row["flags"] for row in rows)
    return " and ".join(causes) + "; another process used the card" * shared


def _over(value: float | None, norm: float | None) -> float | None:
    return value / norm if value and norm else None
