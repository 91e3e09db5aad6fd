"""Importing a user's Python, with a GPU or with a mock of one."""
