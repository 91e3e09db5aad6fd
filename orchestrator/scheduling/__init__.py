"""Who measures what, and who is to blame for a breakdown. No Ray and no disk in here."""
