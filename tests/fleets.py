"""Rows and health records of made-up fleets."""

from synthetic import card, micro
from tcsweep.results.verdicts import health


def card_rows(number, rng=None, work=1.0, clock=1.0, model=None, **options):
    on = card(number, model) if model else card(number)

    def noise():
        return rng.gauss(1, 0.01) if rng else 1.0

    return [micro(on, work * noise(), clock * noise(), ilp=ilp, **options) for ilp in (1, 2, 3, 4)]


def cards(numbers, rng=None, **options):
    return [row for number in numbers for row in card_rows(number, rng, **options)]


def named(verdicts):
    return {
        line.gpu_uuid[4:]: (line.verdict, line.cause)
        for line in verdicts.cards.itertuples()
        if line.verdict != "ok"
    }


SOUND = {"gpu_index": 2, "pci_address": "00000000:18:00.0", "serial": "0165", "xids": [], "pcie_width": 16}
SOUND |= {"ecc_corrected": 5, "ecc_uncorrected": 1, "remap_pending": 0, "remap_failed": 0}
SOUND |= {"remapped_uncorrected": 0}


def with_health(after, fault=None, before=SOUND):
    return {"GPU-h100-02": health.updated(health.updated({}, [before], None), [after], fault)}
