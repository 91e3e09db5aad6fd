"""A runner verifies and times a workload's points. It and its module have the workload's name."""
