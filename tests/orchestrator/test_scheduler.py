"""The scheduler against simulated actors, with no Ray and no waiting."""

import random
import warnings
from collections import Counter, deque
from functools import partial

import pytest
from stand_in import card_of, sweep_of
from tcsweep.orchestrator.driver.backlog import LOOK_AHEAD, Backlog, task_key, tasks_of
from tcsweep.orchestrator.driver.scheduler import FIRST_DEPTH, MAX_RESTARTS, MAX_TRIES, QueueState, Scheduler
from tcsweep.results.store.schema import point_columns
from tcsweep.workers.actor import SLICE_S, BatchResult, Cause, Failure


def number(point):
    return point.axes["iterations"]


class Slot:
    def __init__(self, simulation, index, node):
        self.node = node
        for name in ("send", "restart", "release"):
            setattr(self, name, partial(getattr(simulation, name), index))


class Simulation:
    """Actors that follow `Actor.exchange` in simulated time.

    `cost(card, point)` is a point's seconds, or the `Cause` of a breakdown. `healthy(card)` says whether a
    new actor passes its control point, or is `Cause.BUG`. A card is given by its index.
    """

    def __init__(self, sweep, cards, cost=lambda card, point: 0.001, healthy=lambda card: True):
        self.cost, self.healthy = cost, healthy
        self.now, self.events = 0.0, {}
        self.held = [deque() for _ in cards]
        self.left = [None] * len(cards)  # seconds, of the point under way
        self.rows, self.batches, self.restarts = [], [], Counter()
        self.released = []
        every_gpu, backlogs = sweep.placement == "every_gpu", {}
        scheduler = Scheduler(self.rows.extend, in_lockstep=every_gpu)
        for index, card in enumerate(cards):
            group = card.gpu_uuid if every_gpu else card.gpu_name
            backlog = backlogs.setdefault(group, Backlog(tasks_of(sweep), sweep.expected_rows()))
            scheduler.add(Slot(self, index, card.host), card, backlog)
        self.queues = list(scheduler.queues.values())
        with warnings.catch_warnings(record=True, action="always") as caught:
            scheduler.dispatch()
            while not scheduler.is_idle:
                index = min(self.events, key=lambda index: self.events[index][0])
                self.now, reply = self.events.pop(index)
                scheduler.on_reply(self.queues[index].slot, reply)
                scheduler.dispatch()
        self.warnings = [str(one.message) for one in caught]

    def send(self, index, batch):
        assert index not in self.events
        self.batches.append((index, batch))
        queue, result, spent = self.held[index], BatchResult(), 0.0
        if batch.precompile and batch.tasks:
            spent = 0.1 * index  # the nodes compile at different speeds
        else:
            queue.extend(batch.tasks)
        while len(queue) > batch.low:
            point, repeat = queue[0]
            cost = self.cost(index, point) if self.left[index] is None else self.left[index]
            if isinstance(cost, Cause):
                result = BatchResult() if cost is Cause.DEATH else result
                result.failure = Failure(cost, "it broke")
                queue.clear()
                break
            if spent + cost > SLICE_S:
                self.left[index], spent = cost - (SLICE_S - spent), SLICE_S
                self.held[index] = queue = deque([queue[0]])
                break
            self.left[index], spent = None, spent + cost
            result.measuring_s += self.cost(index, point) if cost > 0.05 else cost
            row = {"status": "ok", "repeat": repeat, "ended": self.now + spent}
            result.rows.append(point_columns(point) | self.queues[index].card.columns() | row)
            queue.popleft()
        result.unfinished = len(queue)
        self.events[index] = (self.now + spent + 1e-4, result)

    def restart(self, index):
        self.restarts[index] += 1
        self.left[index] = None
        replies = {
            True: self.queues[index].card,
            False: Failure(Cause.DEATH, "no context"),
            Cause.BUG: Failure(Cause.BUG, "oops"),
        }
        self.events[index] = (self.now + 1, replies[self.healthy(index)])

    def release(self, index):
        assert index not in self.events
        self.released.append(index)

    def count(self, *columns):
        return Counter(tuple(row[column] for column in columns) for row in self.rows)

    def failed(self):
        return sorted(row["iterations"] for row in self.rows if row["status"] == "failed")


MIXED = [card_of("a", 0), card_of("a", 1, "Beta"), card_of("b", 0), card_of("b", 1, "Beta")]
PAIR = [card_of("a", 0), card_of("b", 0)]


@pytest.mark.parametrize(
    ("placement", "column", "groups"), [("per_model", "gpu_name", 2), ("every_gpu", "gpu_uuid", 4)]
)
def test_each_point_is_one_row_for_each_placement_and_repeat(placement, column, groups):
    done = Simulation(sweep_of(300, placement=placement, repeats=2), MIXED)
    counts = done.count(column, "point_id", "repeat")
    assert len(counts) == len(done.rows) == 300 * 2 * groups
    assert len(done.count("gpu_uuid")) == 4


def test_a_slow_card_holds_nobody_up():
    done = Simulation(sweep_of(2000), PAIR, lambda card, point: 0.2 if card else 0.01)
    assert done.count("host")["b",] < 120
    assert done.now < 2000 / (1 / 0.2 + 1 / 0.01) + 1


def test_slow_points_after_fast_ones_are_still_shared():
    done = Simulation(sweep_of(3020), PAIR, lambda card, point: 4.0 if number(point) > 3000 else 0.001)
    slow = Counter(row["host"] for row in done.rows if row["iterations"] > 3000)
    assert slow == {"a": 10, "b": 10}


def test_fast_points_travel_in_batches_and_a_short_sweep_in_one():
    assert len(Simulation(sweep_of(48), PAIR[:1]).batches) == 1
    assert len(Simulation(sweep_of(10_000), PAIR[:1]).batches) < 100


def test_one_card_of_a_node_compiles_every_point_ahead_of_its_turn():
    done = Simulation(sweep_of(3 * LOOK_AHEAD), [card_of("a", 0), card_of("a", 1), card_of("b", 0)])
    told = {index: [] for index in range(3)}
    for index, batch in done.batches:
        told[index] += map(number, batch.upcoming)
        if index == 0 and batch.tasks:
            assert told[0][-1] >= min(number(batch.tasks[0].point) + LOOK_AHEAD // 2, 3 * LOOK_AHEAD) - 1
    assert told[0] == list(range(FIRST_DEPTH + 1, 3 * LOOK_AHEAD + 1))
    assert told[1] == []
    assert told[2][-1] == 3 * LOOK_AHEAD


@pytest.mark.parametrize("cause", [Cause.FAULT, Cause.DEATH])
@pytest.mark.parametrize("cards", [PAIR[:1], PAIR])
def test_a_bad_point_fails_alone_after_bounded_tries(cause, cards):
    done = Simulation(sweep_of(100), cards, lambda card, point: cause if number(point) == 30 else 0.001)
    assert done.failed() == [30]
    assert len(done.count("point_id")) == len(done.rows) == 100
    assert done.restarts.total() == MAX_TRIES + (cause is Cause.DEATH)  # a death in a batch blames nobody
    assert not done.warnings


def test_a_sweep_of_bad_points_does_not_retire_a_sound_card():
    done = Simulation(sweep_of(40), PAIR[:1], lambda card, point: Cause.FAULT)
    assert done.failed() == list(range(1, 41))
    assert not done.warnings


def test_a_broken_card_is_retired_and_fails_no_point():
    done = Simulation(
        sweep_of(5000),
        PAIR,
        lambda card, point: Cause.FAULT if card else 0.001,
        healthy=lambda card: not card,
    )
    assert done.count("status", "host") == {("ok", "a"): 5000}
    assert done.restarts == {1: MAX_RESTARTS}
    assert done.warnings == ["retired Stand-in Alpha GPU-b-0 on b: no context"]


def test_a_card_that_passes_its_control_but_fails_sound_points_is_retired():
    done = Simulation(sweep_of(1000), PAIR, lambda card, point: Cause.FAULT if card else 0.02)
    assert done.count("status") == {("ok",): 1000}
    assert done.released == [1]
    assert "keeps failing" in done.warnings[0]


def test_the_points_of_a_lost_card_stay_pending_under_every_gpu():
    def cost(card, point):
        return Cause.DEATH if card and number(point) > 100 else 0.001

    done = Simulation(sweep_of(500, placement="every_gpu"), PAIR, cost, healthy=lambda card: False)
    backlog = done.queues[1].backlog
    assert done.failed() == []
    assert done.count("host")["a",] == 500
    assert done.count("host")["b",] + len(backlog) + len(backlog.retries) == 500


def test_a_node_that_lacks_a_tool_is_retired_without_a_restart():
    done = Simulation(sweep_of(100), PAIR, lambda card, point: Cause.MACHINE if card else 0.001)
    assert done.count("status", "host") == {("ok", "a"): 100}
    assert not done.restarts


def test_bugs_are_flagged_rows_and_retire_no_card():
    done = Simulation(sweep_of(100), PAIR, lambda card, point: 0.001 if number(point) % 5 else Cause.BUG)
    assert done.failed() == list(range(5, 101, 5))
    assert len(done.count("point_id")) == len(done.rows) == 100
    assert all(row["flags"] == ["internal_error"] for row in done.rows if row["status"] == "failed")
    assert not (done.warnings or done.released or any(queue.failures for queue in done.queues))


def test_a_card_that_a_bug_keeps_from_reopening_is_not_blamed():
    done = Simulation(
        sweep_of(5000), PAIR, lambda card, point: Cause.FAULT if card else 0.001, lambda card: Cause.BUG
    )
    assert done.count("status", "host") == {("ok", "a"): 5000}
    assert done.queues[1].is_kept_out_by_bug
    assert done.warnings == ["a bug in tcsweep keeps out Stand-in Alpha GPU-b-0 on b: oops"]


def test_every_gpu_begins_each_sustained_point_together():
    def cost(card, point):
        return 4 + 0.25 * card if point.axes.get("mode") == "sustained" else 0.001

    done = Simulation(sweep_of(3, placement="every_gpu", axes={"mode": ["burst", "sustained"]}), MIXED, cost)
    indices = {card.gpu_uuid: index for index, card in enumerate(MIXED)}
    assert len(done.rows) == 24
    for point in (1, 2, 3):
        rows = [row for row in done.rows if (row["iterations"], row["mode"]) == (point, "sustained")]
        starts = [row["ended"] - (4 + 0.25 * indices[row["gpu_uuid"]]) for row in rows]
        assert max(starts) - min(starts) < 0.01


@pytest.mark.parametrize("passes_control", [True, False])
def test_nobody_waits_for_a_gpu_that_has_failed_and_it_is_given_up(passes_control):
    sweep = sweep_of(20, placement="every_gpu", axes={"mode": "sustained"})
    done = Simulation(sweep, PAIR, lambda card, point: Cause.FAULT if card else 0.5, lambda _: passes_control)
    ends = [row["ended"] for row in done.rows if row["host"] == "a"]
    assert len(ends) == 20 and ends[-1] < 20 * 0.5 + 0.5
    assert done.released == [1] and len(done.failed()) <= 3


@pytest.mark.parametrize("seed", range(40))
def test_under_random_breakdowns_no_task_is_lost_or_doubled(seed):
    chance = random.Random(seed)
    placement = chance.choice(["per_model", "every_gpu"])
    sweep = sweep_of(40, placement=placement, repeats=2, axes={"mode": ["burst", "sustained"]})

    def cost(card, point):
        if number(point) == 7:
            return chance.choice([Cause.FAULT, Cause.DEATH])
        costs = [0.001, 0.04, Cause.FAULT, Cause.DEATH, Cause.BUG, Cause.MACHINE]
        return chance.choices(costs, [600, 90, 6, 6, 3, 1])[0]

    done = Simulation(sweep, MIXED, cost, healthy=lambda card: chance.random() < 0.7)
    for backlog in {queue.backlog for queue in done.queues}:
        queues = [queue for queue in done.queues if queue.backlog is backlog]
        uuids = {queue.card.gpu_uuid for queue in queues}
        stored = [task_key(row["point_id"], row["repeat"]) for row in done.rows if row["gpu_uuid"] in uuids]
        pending = [*backlog.take(len(backlog)), *(retry.task for retry in backlog.retries)]
        assert not pending or all(queue.state is QueueState.RETIRED for queue in queues)
        keys = stored + [task_key(point.id, repeat) for point, repeat in pending]
        assert sorted(keys) == sorted(task_key(point.id, repeat) for point, repeat in tasks_of(sweep))
