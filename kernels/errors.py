"""Errors that a user can act on. The command line prints their message and exits with their code."""

from .row import Status


class TcsweepError(Exception):
    exit_code = 1


class BadInput(TcsweepError, ValueError):
    """A spec, option, store or query is wrong."""

    exit_code = 2


class Unavailable(TcsweepError, RuntimeError):
    """This machine or cluster cannot do what was asked."""

    exit_code = 3


class NoMeasurement(Exception):
    """Ends one point with a row that has this status, and the message as its reason."""

    status: Status


class Unsupported(NoMeasurement):
    status = Status.UNSUPPORTED


class Infeasible(NoMeasurement):
    status = Status.INFEASIBLE


class Rejected(NoMeasurement):
    status = Status.REJECTED


class Failed(NoMeasurement):
    status = Status.FAILED
