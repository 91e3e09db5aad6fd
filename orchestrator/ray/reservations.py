"""Ray's placement groups, as a run uses them: to hold a GPU, to take turns, and to tell an autoscaler."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

GRANT_LIMIT_S = 3.0  # for a GPU that looked free; Ray tries a pending group again at least once a second
_LOCK_LIMIT_S = 10.0
_NODE_LABEL = "ray.io/node-id"
_HEAD_RESOURCE = "node:__internal_head__"  # the head has 1.0 of it, and no other node any


def reserve(node: str) -> PlacementGroup:
    """Reserves one GPU. Each has a group of its own, since bundles cannot be given back one by one."""
    return placement_group([{"GPU": 1}], bundle_label_selector=[{_NODE_LABEL: node}])


def is_granted(group: PlacementGroup) -> bool:
    return placement_group_table(group)["state"] == "CREATED"


def await_all(groups: Sequence[PlacementGroup], limit_s: float = GRANT_LIMIT_S) -> None:
    """Waits for as long as each comes within `limit_s` of the one before."""
    for group in groups:
        deadline = time.monotonic() + limit_s
        while not is_granted(group):
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)


@contextmanager
def cluster_lock() -> Iterator[None]:
    """Lets one driver of the cluster reserve at a time, so that two cannot each get part of what they need.

    The lock is over half of a resource that only the head has, and Ray frees it if this driver dies.
    """
    lock = placement_group([{_HEAD_RESOURCE: 0.51}])
    try:
        await_all([lock], _LOCK_LIMIT_S)  # a frozen driver must not hold up the others for ever
        yield
    finally:
        remove_placement_group(lock)


class Demand:
    """GPUs that a run waits for. An autoscaler starts nodes for a pending group, which ends with its job."""

    def __init__(self) -> None:
        self._group: PlacementGroup | None = None
        self._stated: tuple[int, set[str]] = (0, set())
        self._quiet_until = 0.0

    def state(self, gpus: int, avoid: set[str]) -> None:
        """Updates the pending group; call it often. `avoid` are nodes whose free GPUs are of no use."""
        if self._group and (self._stated != (gpus, avoid) or is_granted(self._group)):
            self.withdraw()
        if gpus and not self._group and time.monotonic() > self._quiet_until:
            elsewhere = {_NODE_LABEL: f"!in({','.join(avoid)})"} if avoid else {}
            self._group = placement_group([{"GPU": 1}] * gpus, bundle_label_selector=[elsewhere] * gpus)
            self._stated = (gpus, avoid)

    def withdraw(self) -> None:
        if self._group:
            remove_placement_group(self._group)
            self._group = None
            self._quiet_until = time.monotonic() + GRANT_LIMIT_S  # the GPUs that it held must show as free
