"""`compare` and `fleet` on the data set's rows with seeded scatter: no false alarm, and no missed loss."""

import random

import pytest
from synthetic import write_run
from tcsweep.results import Thresholds, compare, fleet
from tcsweep.results.queries import query_table
from tcsweep.results.thresholds import FLEET_THRESHOLD as THRESHOLD

RUN_CLOCK_SIGMA = 0.01  # between two cards, or two runs of one; the data set's two cards are 3% apart
POINT_CLOCK_SIGMA = 0.003


@pytest.fixture(scope="module")
def real():
    rows = query_table("FROM results WHERE tag LIKE 'h100-%' AND status = 'ok'", "builtin").to_pylist()
    columns = ("flags", "samples_us", "throttle_reasons")
    rows = [row | {name: list(row[name]) for name in columns if row[name] is not None} for row in rows]
    return lambda sweep: [row for row in rows if row["tag"] == f"h100-{sweep}"]


def scaled(row, work=1.0, clock=1.0):
    """A kernel that waits for memory keeps its rate whatever the clock is."""
    rate = work * (1 if row["bound"] in ("memory", "global_memory") else clock)
    factors = {"tflops": rate, "time_us": 1 / rate, "event_time_us": 1 / rate}
    factors |= {"sm_clock_mhz": clock, "fma_per_clk_per_sm": rate / clock}
    changed = {name: row[name] * by for name, by in factors.items() if row[name]}
    return row | changed | {"samples_us": [us / rate for us in row["samples_us"]]}


def measured_again(rows, rng, number=0):
    """Each row scatters by its own `noise`, and the clock by run and by point."""
    clock = rng.gauss(1, RUN_CLOCK_SIGMA)
    return [
        scaled(row, rng.gauss(1, row["noise"]), clock * rng.gauss(1, POINT_CLOCK_SIGMA))
        | {"gpu_uuid": f"GPU-{number}"}
        for row in rows
    ]


def stored(store, name, rows):
    write_run(store, name, [row | {"run_id": name, "tag": None} for row in rows], placement="every_gpu")
    return name


def test_healthy_fleets_and_pairs_of_runs_pass(real, tmp_path):
    alarms = []
    for seed in range(100):
        rng, store = random.Random(seed), tmp_path / str(seed)
        rows = real(rng.choice(["quickstart", "gemm", "fleet-check", "operands"]))
        pair = [stored(store, name, measured_again(rows, rng)) for name in "ab"]
        cards = [
            row for n in range(rng.choice([3, 8, 64])) for row in measured_again(real("fleet-check"), rng, n)
        ]
        verdicts = compare(*pair, store), fleet(stored(store, "fleet", cards), store)
        alarms += [(seed, verdict.counts) for verdict in verdicts if not verdict.passed]
    assert len(alarms) <= 2, alarms


@pytest.mark.parametrize("sweep", ["quickstart", "gemm", "fleet-check"])
@pytest.mark.parametrize("factor", ["work", "clock"])
def test_compare_passes_no_point_that_lost_twice_the_threshold(real, tmp_path, sweep, factor):
    """Card n has the loss on point n, so that one comparison tries every point."""
    rows, after = real(sweep), []
    for number, row in enumerate(rows):
        threshold = getattr(Thresholds, factor if row["sm_clock_mhz"] or factor == "clock" else "time")
        slow = scaled(row | {"bound": None}, **{factor: 1 - 2 * threshold}) | {"bound": row["bound"]}
        after += [one | {"gpu_uuid": f"GPU-{number}"} for one in (slow, rows[number - 1], rows[number - 2])]
    pairs = compare(stored(tmp_path, "a", rows), stored(tmp_path, "b", after), tmp_path).pairs
    lost = pairs.loc[pairs["change"] < -0.01]
    assert len(lost) == len(rows) and set(lost["verdict"]) <= {"slower", "inconclusive"}


@pytest.mark.parametrize("seed", range(20))
def test_fleet_passes_no_card_that_lost_twice_the_threshold_on_one_point(real, tmp_path, seed):
    rng = random.Random(seed)
    rows = [
        row for n in range(rng.choice([2, 3, 8, 64])) for row in measured_again(real("fleet-check"), rng, n)
    ]
    at = rng.randrange(len(rows))
    rows[at] = scaled(rows[at] | {"bound": None}, **{rng.choice(["work", "clock"]): 1 - 2 * THRESHOLD})
    verdicts = fleet(stored(tmp_path, "run", rows), tmp_path)
    assert (verdicts.exit_code, verdicts.cards["gpu_uuid"][0]) == (1, rows[at]["gpu_uuid"])
