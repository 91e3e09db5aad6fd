"""A runner verifies and times one workload's points on a card, and adds what it finds to the row."""
