"""The verdict on a pair of readings, as SQL.

The rate decides its direction. The rate's factors say whether the change counts, and why.
"""

from dataclasses import dataclass

from ...kernels.errors import BadInput

CANNOT_RUN = ("unsupported", "infeasible")


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that count, as fractions."""

    work: float = 0.02  # work per cycle repeats within a fraction of a percent
    clock: float = 0.10  # the clock wanders by several percent between healthy runs
    time: float = 0.05  # for what no cycle count explains, as in rows that have none

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1:
                raise BadInput(f"the {name} threshold is {value}; give a fraction, such as 0.05 for 5%")


# The rate's factors, with their names as causes.
_FACTORS = {
    "work": "'work per cycle'",
    "sms": "if(other_sm_count, 'SM count', 'SMs used')",
    "clock": "'clock'",
    "idle": "'idle time'",
}

# Columns from the readings `a` and `b`, of which one may be null.
CHANGES = """
    a.status AS status_a, b.status AS status_b, a.whole, a.time_us,
    -- By the first measure that both have, since `speed` has the same unit only in like readings.
    coalesce(if((a.tflops IS NULL) = (b.tflops IS NULL), b.speed / a.speed, NULL),
             b.work * coalesce(b.sms, 1) / (a.work * coalesce(a.sms, 1)),
             a.time_us / b.time_us) - 1 AS change,
    b.work / a.work - 1 AS work_change, b.clock / a.clock - 1 AS clock_change,
    b.sms / a.sms - 1 AS sms_change, b.time_us / a.time_us - 1 AS time_change,
    sqrt(a.noise * a.noise + b.noise * b.noise) AS noise,
    a.sm_count IS DISTINCT FROM b.sm_count AS other_sm_count"""


def judged(changes: str, limits: Thresholds) -> str:
    """The rows of `changes`, which has the columns of CHANGES, with their `verdict` and `cause`."""
    work, clock, time = (f"{float(limit)}::DOUBLE" for limit in (limits.work, limits.clock, limits.time))
    steps = [
        """coalesce(work_change, 0) AS work, coalesce(clock_change, 0) AS clock,
           coalesce(sms_change, 0) AS sms, doubt(change, noise, whole, time_us) AS doubt""",
        # Idle time is what is left of the rate: launch overhead, and SMs that wait for the last block.
        "(1 + change) / ((1 + work) * (1 + clock) * (1 + sms)) - 1 AS idle",
        f"""abs(work) > greatest({work}, doubt) AS work_crossed, abs(sms) > {work} AS sms_crossed,
            abs(clock) > {clock} AS clock_crossed, abs(idle) > greatest({time}, doubt) AS idle_crossed""",
        f"""{_each("{x}_crossed AND {x} * change > 0", " OR ")} AS caused,
            {_each("{x}_crossed AND {x} * change <= 0", " OR ")} AS opposed,
            if(clock_crossed, change, (1 + change) / (1 + clock) - 1) AS steady""",
        # `certain` is what is left of the change once the clock's drift is excused, and never more than it.
        # A loop's cycles repeat, so any change that they cause counts. A whole kernel's scatter, and those of
        # one that waits for memory rise and fall with the clock, so there the rate must have moved by
        # `needed`. `together` is the limit for factors that are each within their own.
        f"""if(change * steady > 0, least(abs(change), abs(steady)), 0) AS certain,
            if(whole OR opposed, greatest({work}, doubt), 0) AS needed,
            greatest({work}, {time}, doubt) AS together""",
    ]
    for step in steps:
        changes = f"(SELECT *, {step} FROM {changes})"

    moved, timed = "if(change > 0, 'faster', 'slower')", "work_change IS NULL AND"
    causes = f"concat_ws(' and ', {_each('if({x}_crossed AND {x} * change > 0, {name}, NULL)', ', ')})"
    largest = f"""CASE greatest({_each("sign(change) * {x}", ", ")})
        {_each("WHEN sign(change) * {x} THEN {name}", " ")} END"""
    contrary = _each("WHEN {x}_crossed THEN {name} || if({x} > 0, ' rose', ' fell')", " ")
    rules = [  # the first whose condition holds gives the verdict and the cause
        ("status_b IS NULL", "'missing'", "'no row in B'"),
        ("status_a IS NULL AND status_b = 'ok'", "'missing'", "'no row in A'"),
        ("status_a IS NULL", "'missing'", "status_b || ' in B, no row in A'"),
        (
            f"status_a IN {CANNOT_RUN} AND status_b IN {CANNOT_RUN}",
            "'same'",
            "status_a || if(status_a = status_b, ' in both', ' in A, ' || status_b || ' in B')",
        ),
        ("status_b <> 'ok'", "'missing'", "status_b || if(status_a = status_b, ' in both', ' in B')"),
        ("status_a <> 'ok'", "'missing'", "status_a || ' in A'"),
        ("change IS NULL", "'inconclusive'", "'no common rate'"),
        (f"{timed} abs(change) > greatest({time}, {clock}, doubt)", moved, "'time'"),
        (f"{timed} greatest(abs(change), noise) <= {time}", "'same'", "NULL"),
        (f"{timed} abs(change) <= doubt", "'inconclusive'", "'noise'"),
        (f"{timed} true", "'inconclusive'", "'time, within the clock''s wander'"),
        (
            f"certain > if(caused, needed, together) OR abs(change) > greatest(together, {clock})",
            moved,
            f"if(caused, {causes}, {largest})",
        ),
        (
            "opposed AND NOT caused AND (abs(change) > needed OR NOT whole)",
            "'inconclusive'",
            f"CASE {contrary} END || ', but the rate did not'",
        ),
        (
            f"greatest(if(whole, certain, if(caused OR opposed, 0, abs(work))), noise) > {work}",
            "'inconclusive'",
            "'noise'",
        ),
        ("true", "'same'", "NULL"),
    ]
    verdicts = " ".join(f"WHEN {condition} THEN {verdict}" for condition, verdict, _ in rules)
    reasons = " ".join(f"WHEN {condition} THEN {cause}" for condition, _, cause in rules)
    return f"SELECT *, CASE {verdicts} END AS verdict, CASE {reasons} END AS cause FROM {changes}"


def _each(template: str, separator: str) -> str:
    return separator.join(template.format(x=factor, name=name) for factor, name in _FACTORS.items())
