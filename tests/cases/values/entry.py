"""Any of the operators as a spec's entry, with its reference."""

from operators import OPERATORS, WRONG


def run(NAME, x, y=None, z=None):
    return (OPERATORS | WRONG)[NAME][1](*(one for one in (x, y, z) if one is not None))


def reference(NAME, x, y=None, z=None):
    formula = OPERATORS[WRONG[NAME][0] if NAME in WRONG else NAME][1]
    return formula(*(one.double() for one in (x, y, z) if one is not None))
