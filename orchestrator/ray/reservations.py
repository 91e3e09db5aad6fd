"""Ray's placement groups, as a run uses them: to hold a GPU, and to tell an autoscaler what it lacks."""

import time

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

GRANT_LIMIT_S = 3.0  # for Ray's answer, which takes milliseconds unless a node is frozen
_NODE_LABEL = "ray.io/node-id"


def reserve(node: str, gpus: int) -> list[PlacementGroup]:
    """Reserves as many as are free. Each has a group, since bundles cannot be given back one by one."""
    granted = []
    while len(granted) < gpus:
        group = placement_group([{"GPU": 1}], bundle_label_selector=[{_NODE_LABEL: node}])
        deadline = time.monotonic() + GRANT_LIMIT_S
        while (answer := _answer(group)) is None and time.monotonic() < deadline:
            time.sleep(0.002)
        if not answer:
            remove_placement_group(group)
            break
        granted.append(group)
    return granted


def _answer(group: PlacementGroup) -> bool | None:
    """Whether Ray has granted the group, or None until it has tried."""
    entry = placement_group_table(group)
    is_refused = entry["stats"]["scheduling_state"] in ("NO_RESOURCES", "INFEASIBLE")
    return True if entry["state"] == "CREATED" else False if is_refused else None


def is_a_gpu_awaited() -> bool:
    """By any job's task, actor or placement group, as `ray status` would show."""
    demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    waiting = [*demands.ray_task_actor_demand, *demands.placement_group_demand]
    return any("GPU" in request.bundle for demand in waiting for request in demand.bundles_by_count)


class Demand:
    """GPUs that a run waits for. An autoscaler starts nodes for a pending group, which ends with its job."""

    def __init__(self) -> None:
        self._group: PlacementGroup | None = None
        self._stated: tuple[int, set[str]] = (0, set())
        self._quiet_until = 0.0

    def state(self, gpus: int, avoid: set[str]) -> None:
        """Updates the pending group; call it often. `avoid` are nodes whose free GPUs are of no use."""
        if self._group and (self._stated != (gpus, avoid) or _answer(self._group)):
            remove_placement_group(self._group)
            self._group, self._quiet_until = None, time.monotonic() + GRANT_LIMIT_S  # the run may take them
        if gpus and not self._group and time.monotonic() > self._quiet_until:
            elsewhere = {_NODE_LABEL: f"!in({','.join(avoid)})"} if avoid else {}
            self._group = placement_group([{"GPU": 1}] * gpus, bundle_label_selector=[elsewhere] * gpus)
            self._stated = (gpus, avoid)
