"""Runs whose driver is another process: starting it, being it, and following it."""
