"""A run's driver. `loop.drive` holds the order of a run, and `RunState` its manifest and rows."""
