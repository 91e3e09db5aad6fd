"""Judgements of stored rows: against another run, a card's peers, or published figures."""
