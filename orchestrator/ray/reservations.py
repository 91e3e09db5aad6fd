"""Ray's placement groups, as a run uses them: to hold a GPU, to take turns, and to tell an autoscaler."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from . import private

PATIENCE_S = 3.0  # for a GPU that looked free; Ray tries a pending group again at least once a second
_TURN_LIMIT_S = 10.0
_NODE_LABEL = "ray.io/node-id"


def reserve(node: str) -> PlacementGroup:
    """A group for each GPU, since a group's bundles cannot be given back one by one."""
    return placement_group([{"GPU": 1}], bundle_label_selector=[{_NODE_LABEL: node}])


def is_granted(group: PlacementGroup) -> bool:
    return placement_group_table(group)["state"] == "CREATED"


def await_all(groups: Sequence[PlacementGroup], patience_s: float = PATIENCE_S) -> None:
    """Waits for as long as each comes within `patience_s` of the one before."""
    for group in groups:
        deadline = time.monotonic() + patience_s
        while not is_granted(group):
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)


@contextmanager
def turn() -> Iterator[None]:
    """One driver of the cluster at a time, so that two cannot each get a part of what they need.

    The lock is over half of a resource that only the head has, and Ray frees it if this driver dies.
    """
    lock = placement_group([{private.HEAD_RESOURCE: 0.51}])
    try:
        await_all([lock], _TURN_LIMIT_S)  # a frozen driver must not hold up the others for ever
        yield
    finally:
        remove_placement_group(lock)


class Demand:
    """GPUs that a run waits for. An autoscaler starts nodes for a pending group, which ends with its job."""

    def __init__(self) -> None:
        self._group: PlacementGroup | None = None
        self._stated: tuple[int, set[str]] = (0, set())
        self._quiet_until = 0.0

    def state(self, gpus: int, avoid: Collection[str]) -> None:
        """Call it again and again. `avoid` are nodes whose free GPUs are of no use."""
        if self._group and (self._stated != (gpus, set(avoid)) or is_granted(self._group)):
            self.withdraw()
        if gpus and not self._group and time.monotonic() > self._quiet_until:
            elsewhere = {_NODE_LABEL: f"!in({','.join(avoid)})"} if avoid else {}
            self._group = placement_group([{"GPU": 1}] * gpus, bundle_label_selector=[elsewhere] * gpus)
            self._stated = (gpus, set(avoid))

    def withdraw(self) -> None:
        if self._group:
            remove_placement_group(self._group)
            self._group = None
            self._quiet_until = time.monotonic() + PATIENCE_S  # the GPUs that it held must show as free
