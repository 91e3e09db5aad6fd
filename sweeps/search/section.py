"""The keys of `search`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from ...kernels.axes import Switch
from ..parsing.fields import PAIRS, Section, read_as, whole
from ..parsing.values import text_of

MAX_BUDGET = 100_000


def _names(raw: object) -> list[str]:
    entries = raw if isinstance(raw, list | tuple) else [] if raw is None else [raw]
    names = [name.strip() for entry in entries for name in text_of(entry).split(",") if name.strip()]
    if not names:
        raise ValueError("name the axes to search, as in [tile, stages]")
    return list(dict.fromkeys(names))


class Search(Section):
    over: Annotated[list[str], BeforeValidator(_names)] = Field(
        description="The axes to search. Each crossing of the others is a problem of its own."
    )
    budget: Annotated[int, whole(1, MAX_BUDGET)] = Field(
        description="Distinct points for each problem and GPU model."
    )
    default: Annotated[dict[str, Annotated[str | float | bool, BeforeValidator(text_of)]], PAIRS] = Field(
        {}, description="Values of searched axes: the configuration that a winner's gain is taken over."
    )
    seed: Annotated[int, whole(0, 2**63 - 1)] = Field(0, description="Another seed tries other points.")
    memory: Annotated[bool, read_as(Switch("memory", ""))] = Field(
        True, description="Whether the store's earlier rows guide the search."
    )
