"""Plans a user's kernel: its own axes become #defines, and its expressions become sizes and a launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from ... import arithmetic
from ...axes import Settings
from ...errors import Failed, Infeasible
from ...hardware import DTYPES, Gpu, ceil_div, natural_accumulator
from ...plan import Plan
from ...toolchain import Expected, Kernel


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    value: float | None = None  # of a scalar
    size: int | None = None  # of a buffer, in elements
    fill: str | None = None
    output: bool = False

    @property
    def bytes(self) -> int:
        return (self.size or 0) * DTYPES[self.type].bits // 8


@dataclass(frozen=True, kw_only=True)
class UserPlan(Plan):
    arguments: tuple[Argument, ...]


def plan(definition: Mapping[str, Any], settings: Settings, constants: Settings, gpu: Gpu) -> UserPlan:
    variables = {name: value for name, value in settings.items() if not isinstance(value, str)}
    variables["sm_count"] = gpu.sm_count

    def number(what: str, text: str) -> float:
        try:
            return arithmetic.evaluate(text, variables)
        except ValueError as error:
            raise Failed(f"{what}: {error}") from None

    def whole(what: str, text: str, least: int = 1, most: int = 2**62) -> int:
        value = number(what, text)
        if value != int(value) or not least <= value <= most:
            raise Failed(f"{what}: {text} is {value}, and must be a whole number from {least} to {most}")
        return int(value)

    arguments = []
    for given in definition["arguments"]:
        name, dtype = given["name"], DTYPES[given["type"]]
        if "size" in given:
            size = whole(f"the size of {name}", given["size"])
            arguments.append(
                Argument(name, dtype.name, size=size, fill=given["fill"], output=given["output"])
            )
        else:
            least = -(2 ** (dtype.bits - 1)) if dtype.name.startswith("s") else 0
            text = given["value"]
            value = (
                number(name, text) if dtype.is_float else whole(name, text, least, least + 2**dtype.bits - 1)
            )
            variables[name] = value
            arguments.append(Argument(name, dtype.name, value=value))

    needed = sum(argument.bytes for argument in arguments)
    if gpu.memory_bytes and needed > gpu.memory_bytes:
        raise Infeasible(
            f"the buffers need {needed / 2**30:.1f} GiB, and the card has {gpu.memory_bytes / 2**30:.1f}"
        )
    grid = tuple(whole("grid", text, most=2**31 - 1) for text in definition["grid"])
    block = tuple(whole("block", text) for text in definition["block"])
    counts = tuple(
        (prefix, whole(f"expect {prefix}", text, 0)) for prefix, text in definition["expect"].items()
    )
    input_type = settings.get("input_type")
    peak = input_type and gpu.peak(
        input_type, settings.get("accumulate_type") or natural_accumulator(input_type)
    )
    # `#line` keeps the compiler's messages on the lines of the user's file.
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    fills_the_card = prod(grid) == gpu.sm_count * settings["blocks_per_sm"]
    return UserPlan(
        kernel=Kernel(f"{defines}#line 1\n{definition['source']}", definition["entry"], gpu.target),
        expected=Expected(input_type=input_type, opcodes=counts) if counts else None,
        grid=grid,
        block=block,
        dynamic_smem_bytes=whole("smem_bytes", definition["smem_bytes"], 0),
        blocks_per_sm=settings["blocks_per_sm"] if fills_the_card else None,
        flops=float(number("flops", definition["flops"])),
        arguments=tuple(arguments),
        columns={
            "warps_per_block": ceil_div(prod(block), 32),
            "grid_blocks": prod(grid),
            "peak_fma_per_clk_per_sm": peak,
        },
    )
