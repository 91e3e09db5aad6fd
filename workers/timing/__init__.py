"""When to take samples, and the two timers: CUDA events around whole launches, and a loop's own stamps."""
