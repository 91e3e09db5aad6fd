"""Which card of a fleet is bad: each is held against the median of its own model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING, Any

from ..kernels.errors import BadInput
from .readings import Reading, middle, read_rows, readings, records, spread
from .schema import Row
from .store import Store, StoredRun, newest
from .wording import counted

if TYPE_CHECKING:
    import pandas as pd

THRESHOLD = 0.05
MIN_CARDS = 3  # of two cards that disagree, neither is the norm
SPREAD_MARGIN = 3
VERDICTS = ("failed", "slow", "too_few", "ok")


@dataclass(frozen=True)
class Fleet:
    cards: "pd.DataFrame"  # one line a card, the worst first

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: self.cards["verdict"].tolist().count(verdict) for verdict in VERDICTS}

    @property
    def passed(self) -> bool:
        return not (self.counts["slow"] or self.counts["failed"])


@dataclass(frozen=True)
class _Standing:
    """One reading over the median of its point among the model's cards."""

    point_id: str
    speed: float
    work: float | None
    clock: float | None


@dataclass
class _Card:
    uuid: str
    host: str
    gpu_name: str
    expected_rows: int = 0
    rows: list[Row] = field(default_factory=list)
    standings: list[_Standing] = field(default_factory=list)

    @property
    def standing(self) -> _Standing | None:
        """The lower quartile: a weak card may show under the heaviest loads only, and one stray point
        among many is no evidence."""
        ranked = sorted(self.standings, key=lambda standing: standing.speed)
        return ranked[(len(ranked) - 1) // 4] if ranked else None


def fleet(run: str, store: Store = "runs", *, threshold: float = THRESHOLD) -> Fleet:
    """A verdict on each card of a run. A card is slow when it is `threshold` under its model's median."""
    import pandas as pd

    if not 0 < threshold < 1:
        raise BadInput(f"the threshold is {threshold}; give a fraction, such as 0.05 for 5%")
    runs = newest(store, run)
    rows = read_rows(runs, ["throttle_reasons", "flags"])
    cards = _expected_cards(runs)
    for row in records(rows):
        uuid = row["gpu_uuid"]
        cards.setdefault(uuid, _Card(uuid, row["host"], row["gpu_name"])).rows.append(row)
    _rank(cards, readings(rows))

    lines = []
    for name in {card.gpu_name for card in cards.values()}:
        peers = [card for card in cards.values() if card.gpu_name == name]
        scatter = spread([standing.speed for card in peers if (standing := card.standing)])
        # Healthy cards scatter, which widens the limit; the cap keeps many bad cards from hiding one another.
        limit = min(max(threshold, SPREAD_MARGIN * scatter), 2 * threshold)
        lines += [_line(card, len(peers), limit) for card in peers]
    lines.sort(key=lambda line: (VERDICTS.index(line["verdict"]), line["host"] or "", line["gpu_uuid"]))
    return Fleet(pd.DataFrame(lines))


def _expected_cards(runs: Sequence[StoredRun]) -> dict[str, _Card]:
    """The cards that the runs began with, since one that was lost at once has no row to name it."""
    cards: dict[str, _Card] = {}
    for run in runs:
        for card in run.cards:
            if uuid := card["gpu_uuid"]:
                known = cards.setdefault(uuid, _Card(uuid, card["host"], card["gpu_name"]))
                if run.placement == "every_gpu":
                    known.expected_rows += (run.expected_rows or 0) // len(run.cards)
    return cards


def _rank(cards: dict[str, _Card], all_readings: Sequence[Reading]) -> None:
    points = defaultdict(list)
    for reading in all_readings:
        if reading.status == "ok" and reading.speed:
            points[reading.gpu_name, reading.point_id].append(reading)
    for group in points.values():
        if len(group) >= MIN_CARDS:
            speed = median(reading.speed for reading in group)
            work, clock = middle(one.work for one in group), middle(one.clock for one in group)
            for one in group:
                cards[one.gpu_uuid].standings.append(
                    _Standing(one.point_id, one.speed / speed, _over(one.work, work), _over(one.clock, clock))
                )


def _line(card: _Card, peers: int, limit: float) -> dict[str, Any]:
    standing = card.standing
    if fault := _fault(card):
        verdict, cause = "failed", fault
    elif standing is None and peers < MIN_CARDS:
        verdict, cause = "too_few", f"{counted(peers, 'card')} of this model; a median needs {MIN_CARDS}"
    elif standing is None:
        verdict, cause = "too_few", f"no point was measured on {MIN_CARDS} cards; use placement: every_gpu"
    elif standing.speed < 1 - limit:
        verdict, cause = "slow", _why_slow(card, standing, limit)
    else:
        verdict, cause = "ok", None
    return {
        "gpu_uuid": card.uuid,
        "host": card.host,
        "gpu_name": card.gpu_name,
        "verdict": verdict,
        "relative_rate": standing and standing.speed,
        "relative_work": standing and standing.work,
        "relative_clock": standing and standing.clock,
        "points": len(card.standings),
        "cause": cause,
    }


def _fault(card: _Card) -> str | None:
    bad = [row for row in card.rows if row["status"] in ("rejected", "failed")]
    if wrong := sum(row["verified"] is False for row in bad):
        return f"wrong answers in {wrong} of {counted(len(card.rows), 'row')}"
    if bad:
        reason = (bad[0]["reason"] or "").partition("\n")[0]
        return f"{bad[0]['status']} in {len(bad)} of {counted(len(card.rows), 'row')}: {reason}"
    if len(card.rows) < card.expected_rows:
        return f"missing {card.expected_rows - len(card.rows)} of {counted(card.expected_rows, 'row')}"
    return None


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
        worst = max(losses.values())
        causes = [cause for cause, loss in losses.items() if loss == worst or loss > limit]
    shared = any(row["flags"] is not None and "other_process" in row["flags"] for row in rows)
    return " and ".join(causes) + "; another process used the card" * shared


def _over(value: float | None, norm: float | None) -> float | None:
    return value / norm if value and norm else None
