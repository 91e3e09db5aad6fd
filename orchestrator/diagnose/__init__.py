"""Looks for a cause: in one stored point for `explain` and `profile`, and in this machine for `doctor`."""
