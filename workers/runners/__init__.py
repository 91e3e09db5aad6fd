"""A runner verifies and times a workload's points. It is `run` in the module of the workload's name."""
