"""Takes one stored point apart: `explain` and `profile`."""
