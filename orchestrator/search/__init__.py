"""Which point a search measures next, and which one wins. No Ray in here."""
