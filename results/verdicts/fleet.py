"""Which card of a fleet is bad. Each point of each card is judged by the rules of sql/fleet.sql."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...kernels.errors import BadInput, Exit
from ...kernels.row import Flag
from .. import sql
from ..db import fetch
from ..descriptions import POINT_COLUMNS, describe
from ..lazy import pd
from ..store import Store, StoredRun, newest, noting_damage
from ..store.lock import status
from ..store.part import SET_ASIDE
from ..store.schema import Record
from ..thresholds import FLEET_THRESHOLD, require_fraction
from ..words import counted
from . import Verdict, health, no_measurements
from .medians import MEASURES, Sides

MIN_CARDS = 3  # two that agree may both be slow
VERDICTS = ("failed", "slow", "inconclusive", "too_few", "ok")

_FLAGGED = [f"list_contains(flags, '{Flag.INTERNAL_ERROR}') IS TRUE AS is_bug"]
_FLAGGED += [f"list_contains(flags, '{Flag.BRIEF}') IS TRUE AS is_brief"]
# A median over a burn-in would hide a GPU that slows late.
_SLOWEST_ROUNDS = "QUALIFY rate IS NULL OR rate = min(rate) OVER (PARTITION BY side, point_id, gpu_uuid)"
_IDENTITY = ("gpu_uuid", "host", *health.IDENTITY, "gpu_name")
# A GPU of which nothing is known. Its record in the manifest and its line of sql/fleet_cards.sql go on top.
_BLANK: Record = dict.fromkeys((*_IDENTITY, "peers", "baseline", "bug", "fault", "first_lacking", "slowdown"))
_BLANK |= dict.fromkeys(("rows", "expected_rows", "measured", "points", "unverified", "left_out"), 0)
_BLANK |= {"troubles": ()}


@dataclass(frozen=True)
class Fleet(Verdict):
    cards: "pd.DataFrame"  # one line a card, the worst first
    runs: dict[str, datetime]  # that were judged, and when each began
    baseline: tuple[str, ...]  # its runs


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
    require_fraction("threshold", threshold)
    if store_a is not None and baseline is None:
        raise BadInput("--store-a names the baseline's store, so it needs --baseline")
    with noting_damage() as damaged:
        runs = newest(store, run)
        good_runs = [] if baseline is None else newest(store_a or store, baseline)
        if [one.path for one in good_runs] == [one.path for one in runs]:
            raise BadInput(f"the baseline {baseline!r} is the run {run!r} itself; name an earlier, good run")
        cards = _roster(runs, good_runs)
        troubled = [card["gpu_uuid"] for card in cards.values() if card["troubles"] and card["gpu_uuid"]]
        survey = _survey(runs, good_runs, threshold, troubled)
    for found in survey:
        card = cards.setdefault(found["gpu_uuid"], dict(_BLANK))
        card |= found | {"bug": card["bug"] or found["bug"]}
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
    doubt, began = _doubt(runs, everyone, any_measured, bool(damaged)), {run.id: run.began for run in runs}
    lines = [_line(card, *_verdict(card, any_measured, doubt, bool(good_runs))) for card in everyone]
    lines.sort(key=lambda line: (VERDICTS.index(line["verdict"]), line["host"] or "", line["gpu_uuid"] or ""))
    table = pd.DataFrame(lines).astype({"gpu_index": "Int64"})
    table = table.assign(run_id=", ".join(began), run_time=min(began.values()))
    is_used = {"baseline_rate": bool(good_runs), "unverified": any(table["unverified"])}
    table = table.drop(columns=[name for name, used in is_used.items() if not used])
    counts = {verdict: sum(line["verdict"] == verdict for line in lines) for verdict in VERDICTS}
    failed = counts["slow"] or counts["failed"] or damaged
    exit_code = Exit.of(failed=failed, unjudged=counts["ok"] < len(lines))
    return Fleet(counts, exit_code, table, began, tuple(one.id for one in good_runs))


def _doubt(
    runs: Sequence[StoredRun], cards: Sequence[Record], any_measured: bool, is_damaged: bool
) -> str | None:
    """Why the runs' rows are not all that there should be, if no GPU is to blame for that."""
    is_unfinished = sum(card["rows"] for card in cards) < sum(run.expected_rows for run in runs)
    # Without an exit code a driver is at work. An interrupted one had not tried everything.
    codes = (driver.exit_code for run in runs if (driver := status(run.path, run.files)))
    is_open = is_unfinished and (is_damaged or any(code in (None, Exit.INTERRUPTED) for code in codes))
    all_lack_rows = all(card["rows"] < card["expected_rows"] for card in cards if card["rows"])
    if is_open or (any_measured and all_lack_rows):
        return "the run is unfinished"
    if any(file.name.endswith(SET_ASIDE) for run in runs for file in run.files):
        return "a damaged file may have held a wrong answer"
    return None


def _survey(
    runs: Sequence[StoredRun], good_runs: Sequence[StoredRun], threshold: float, troubled: Sequence[str]
) -> list[Record]:
    by_side = {"a": good_runs, "b": runs} if good_runs else {"b": runs}
    described = (*POINT_COLUMNS, "host", "reason", *_FLAGGED, "throttle_reasons", "temperature_c")
    sides = Sides(by_side, {"a": _FLAGGED, "b": described})
    with sides.connect() as connection:
        for one in fetch(connection, "SELECT side FROM rows WHERE is_predicted LIMIT 1"):
            raise no_measurements(by_side[one["side"]], has_predictions=True)
        rows = "SELECT *, point_id AS point FROM rows WHERE NOT is_bug "
        rows += _SLOWEST_ROUNDS if any(run.spec.get("duration_s") for run in runs) else ""
        hashes = [f"hash({sql.literal(one)})" for one in ("", *troubled)]
        limit = f"{float(threshold)}::DOUBLE"
        judging = sql.load("fleet", troubled=hashes, threshold=limit, min_cards=MIN_CARDS)
        for _ in sides.slices(connection, rows, MEASURES, ("per_cycle", "is_brief"), 2 * threshold):
            connection.execute(judging)
        return fetch(connection, sql.load("fleet_cards", point_columns=POINT_COLUMNS))


def _roster(runs: Sequence[StoredRun], good_runs: Sequence[StoredRun]) -> dict[object, Record]:
    """The GPUs that the runs wanted, since one that was never opened or was lost at once has no row."""
    cards: dict[object, Record] = {}
    widths = {gpu["gpu_uuid"]: gpu.get("pcie_width_after") for run in good_runs for gpu in health.gpus(run)}
    for run in runs:
        nameless: Counter[str] = Counter()  # counted on each host, so that several runs name the same ones
        for gpu in health.gpus(run):
            nameless[gpu["host"]] += not gpu["gpu_uuid"]
            card = cards.setdefault(gpu["gpu_uuid"] or (gpu["host"], nameless[gpu["host"]]), _BLANK | gpu)
            if Flag.INTERNAL_ERROR in gpu.get("flags", ()):  # which is never held against a GPU
                card |= {"bug": gpu["unopened"], "expected_rows": 0}
                continue
            card["troubles"] += tuple(health.troubles(gpu, widths.get(gpu["gpu_uuid"])))
            if run.placement == "every_gpu" and not gpu["unopened"]:
                card["expected_rows"] += run.expected_rows // len(run.cards)
    return cards


def _missing_from_baseline(cards: Sequence[Record], good_runs: Sequence[StoredRun]) -> list[Record]:
    """The baseline's GPUs that the run lacks, unless a new one on the same host has taken the place.

    One that did not open gets its name from them. A baseline that shares no GPU and no host with the run is
    of another fleet, and only gives a norm.
    """
    known = {gpu["gpu_uuid"]: gpu for run in good_runs for gpu in health.gpus(run) if not gpu["unopened"]}
    hosts = {gpu["host"] for gpu in known.values()}
    if not any(card["gpu_uuid"] in known or card["host"] in hosts for card in cards):
        return []
    missing, strangers = [], [card for card in cards if card["gpu_uuid"] not in known]
    for uuid in sorted(known.keys() - {card["gpu_uuid"] for card in cards}):
        identity = {name: known[uuid].get(name) for name in _IDENTITY}
        if card := next((one for one in strangers if one["host"] == identity["host"]), None):
            strangers.remove(card)
            card |= {} if card["gpu_uuid"] else identity
        else:
            missing.append(_BLANK | identity | {"troubles": ["missing: it is in the baseline"]})
    return missing


def _missing_from_count(cards: Sequence[Record], expected: int) -> list[Record]:
    """What is still lacking of `--gpus`: on the hosts that have fewer than the fullest, if that adds up."""
    by_host, lacking = Counter(card["host"] for card in cards), expected - len(cards)
    gaps = [host for host, count in by_host.items() for _ in range(max(by_host.values()) - count)]
    hosts = gaps if len(gaps) <= lacking else []
    missing = _BLANK | {"troubles": [f"missing: --gpus was {expected}, and {len(cards)} were found"]}
    return [missing | {"host": host} for host in hosts + [None] * (lacking - len(hosts))]


def _verdict(
    card: Record, any_measured: bool, doubt: str | None, has_baseline: bool
) -> tuple[str, str | None, Record | None]:
    """The verdict, its cause, and the point that decided it."""
    rows, expected = card["rows"], card["expected_rows"]
    if faults := dict.fromkeys(one.partition("\n")[0] for one in (card["fault"], *card["troubles"]) if one):
        return "failed", "; ".join(faults), None
    if rows < expected and not doubt:
        return "failed", f"missing {expected - rows} of {counted(expected, 'row')}", None
    # Where points are shared out, a good GPU may get none that can run.
    if not (card["measured"] or doubt) and card["bug"] is None and (expected or not any_measured):
        return "failed", ", ".join(filter(None, ("measured nothing", card["first_lacking"]))), None
    by_level = {worst["level"]: worst for worst in (card["baseline"], card["peers"]) if worst}
    if worst := by_level.get(2):
        return "slow", worst["cause"], worst
    if card["slowdown"]:
        return "slow", card["slowdown"], None
    if worst := by_level.get(1):
        return "inconclusive", worst["cause"], worst
    if doubt:
        return "inconclusive", f"{doubt}, with no fault in {counted(rows, 'row')}", None
    if card["bug"] is not None:
        return "too_few", f"a bug in tcsweep, not in the GPU: {card['bug']}", None
    if card["unverified"]:
        return "inconclusive", f"no answer was checked in {counted(card['unverified'], 'row')}", None
    if card["left_out"]:
        lack = counted(card["left_out"], "point")
        return "too_few", f"the run lacks {lack} of the baseline; run the baseline's spec", None
    norm = card["baseline" if has_baseline else "peers"]
    if norm and norm["points"] == card["points"]:
        return "ok", None, None
    unjudged = counted(card["points"] - (norm["points"] if norm else 0), "point")
    if has_baseline:
        return "too_few", f"the baseline lacks {unjudged} on this GPU model; give one that has them", None
    remedy = "give a --baseline, or run it on more GPUs, each with every point (every_gpu)"
    return "too_few", f"{unjudged} ran on fewer than {MIN_CARDS} GPUs of this model; {remedy}", None


def _line(card: Record, verdict: str, cause: str | None, decisive: Record | None) -> Record:
    peers, baseline = card["peers"], card["baseline"]
    return {
        **{name: card[name] for name in _IDENTITY},
        "verdict": verdict,
        **{f"relative_{name}": peers and peers[name] for name in ("rate", "work", "clock")},
        "baseline_rate": baseline and baseline["rate"],
        "points": max((one["points"] for one in (peers, baseline) if one), default=0),
        "unverified": card["unverified"],
        "cause": cause and cause.partition("\n")[0],
        "point": decisive and describe(decisive["point"]),
    }
