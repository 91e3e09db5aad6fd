"""A spec's `search`: which axes are searched and not crossed, and the problems that the other axes state."""

from .problems import Problem, Problems, Search
from .space import Config, Space

__all__ = ["Config", "Problem", "Problems", "Search", "Space"]
