"""Errors that a user can act on. The command line prints their message and exits with their code."""

from enum import IntEnum

from .row import Status


class Exit(IntEnum):
    """The exit codes of every command."""

    PASSED = 0  # everything that was asked for was judged, and passed
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3  # this machine or cluster cannot do it, or tcsweep itself broke
    UNJUDGED = 4  # nothing failed, but something could not be judged
    INTERRUPTED = 130

    @classmethod
    def of(cls, *, failed: object, unjudged: object) -> "Exit":
        return cls.FAILED if failed else cls.UNJUDGED if unjudged else cls.PASSED


class TcsweepError(Exception):
    exit_code = Exit.UNAVAILABLE


class BadInput(TcsweepError, ValueError):
    """A spec, option, store or query is wrong."""

    exit_code = Exit.BAD_INPUT


class Unavailable(TcsweepError, RuntimeError):
    """This machine or cluster cannot do what was asked."""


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
