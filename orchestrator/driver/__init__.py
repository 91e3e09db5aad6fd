"""A run's driver: its hold on the store, its cards, and its loop."""
