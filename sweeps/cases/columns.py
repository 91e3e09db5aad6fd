"""A CSV file's columns as axes. One that is no axis is left out, unless it could change the product."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from warnings import warn

from ...kernels.errors import BadInput
from ..parsing.errors import unknown

Column = tuple[str, list[str]]  # its name, and its cells

_TYPE = r"(torch[._-]|c10::)?((b?f|b?float|u?int|[isu]|[ct]f|[nvmx]*fp)(4|8|16|32|64)\w*|\d+b?f"
_TYPE += r"|(cuda_|hip_)?[rc]_\d+\w+|[fu]?e\dm\d\w*|w\da\d+|half|float|double)"
_OPERAND = r"[ABab]=\w+:(row|column)"  # in the output of CUTLASS's profiler
_VAGUE = ("type", "precision", "acc", "compute")  # which name a type only if a cell is one
_OTHER_NAMES = {
    "input_type": r"((in|input|[abxw])_?)?(d|data_?)?type(_?[ab])?|precision",
    "output_type": r"(out|output|d)_?(d|data_?)?type|dtype_?out",
    "accumulate_type": r"(acc|accum[a-z]*|compute)(_?d?type)?",
    "batch": r"batch_?count|(num_)?batches",
}
_WIDTHS = r"bit(s|_?width)|(elem|item).*(size|bytes)|bytes_per"  # of a value
_OFF = r"0(\.0)?|none|false|no|"
# The names of what could change a product, each with the cells that would not.
_CHANGES = {
    r"trans(?!f)|(^|_)(op|t)_?[ab]$|^[ab]_?t$|layout|major|^([abcd]_?)?order|stride|^ld[abcd]$": "",
    r"dtype|precision|(^|_)(compute|math)_?(type|mode)": _OFF,
    _WIDTHS: "",
    r"batch|^[beghl]$|^b(h|sz?)$|group(?!(_size)?_m$)|expert|top_?k|^[te]p$|parallel": f"1|{_OFF}",
    r"matrices|(num|n)_?(gemms|problems|head)|(gemm|problem)_?count|heads|layers": "1|",
    r"^beta$|^acc$|accum|spars|(^|_)((b?fp?|u?int|tf)(4|8|16|32)|w\d+a\d+)(_|$)": _OFF,
    r"quant|scal(e|ing)|recipe|granular|block_?shape|per_(act|channel|token|tensor)|(row|block)_?wise": _OFF,
    r"^(gemm_|operation)kind$": "universal|gemm|",
}
# Of those, all that may be a fraction. Any other column of fractions is a result.
_FACTORS = f"^beta$|spars|{_WIDTHS}"
_SIZES = r"(^|_)[mnk](_|$)|token|rows|cols|seq|dim|size|features"
_NO_SLIPS = ("model", "layer", "title")  # words that people mean, near `mode`, `layers` and `tile`


def as_axes(columns: list[Column], axes: Collection[str], kind: str, place: str) -> list[Column]:
    """The columns under the names of axes, which may repeat. One warning names those left out."""
    is_cutlass = any(re.fullmatch(_OPERAND, f"{name}={cells[0]}") for name, cells in columns)
    has_shape = any(set(names) <= dict(columns).keys() for names in ("mnk", ["shape"]))
    kept, left_out, refused = [], [], []
    for name, cells in _from_cutlass(columns) if is_cutlass else columns:
        plain, values = re.sub(r"[\s-]+", "_", name).lower(), {cell.lower() for cell in set(cells)}
        are_types = [bool(re.fullmatch(_TYPE, value)) for value in values if value]
        has_types = 2 * sum(are_types) > len(are_types)
        meant = [axis for axis, other in _OTHER_NAMES.items() if axis in axes and re.fullmatch(other, plain)]
        if name in axes:
            kept.append((name, cells))
        elif meant and (any(are_types) or plain not in _VAGUE):
            kept.append((meant[0], cells))
        elif not is_cutlass and plain not in _NO_SLIPS and get_close_matches(plain, axes, cutoff=0.8):
            raise BadInput(f"{place}: {unknown(name, axes, f'column for {kind}')}")
        elif has_types or _could_change(plain, values) or (not has_shape and re.search(_SIZES, plain)):
            refused.append(name)
        else:
            left_out.append(name)
    if refused:
        cause = f"{place}: {', '.join(refused)} could change the product: name each as its axis, or delete it"
        raise BadInput(f"{cause} ({unknown(refused[0], axes, f'column for {kind}', may_be_slip=False)})")
    if left_out:
        warn(f"{place}: these columns are no axes, and are left out: {', '.join(left_out)}", stacklevel=2)
    return kept


def _could_change(name: str, values: set[str]) -> bool:
    is_result = any(re.fullmatch(r"\d*\.\d*[1-9]\d*(e[+-]?\d+)?", value) for value in values)
    if is_result and not re.search(_FACTORS, name):
        return False
    harmless = [pattern for names, pattern in _CHANGES.items() if re.search(names, name)]
    is_layout = any(values) and values <= {"nn", "nt", "tn", "tt", ""}
    return is_layout or not all(re.fullmatch(pattern, value) for pattern in harmless for value in values)


def _from_cutlass(columns: list[Column]) -> Iterator[Column]:
    """CUTLASS's profiler writes an operand as `bf16:row`. Its `stages` and C are not the problem's."""
    operands = {name.upper(): [cell.partition(":") for cell in cells] for name, cells in columns}
    for name, cells in columns:
        if name.upper() in ("A", "B", "D"):
            yield f"{name}_type", [re.sub("^fe", "e", kind) for kind, _, _ in operands[name.upper()]]
        elif name.upper() != "C":
            yield ("Stages" if name == "stages" else name), cells
    absent = {"A": [("", "", "row")] * len(columns[0][1]), "B": [("", "", "column")] * len(columns[0][1])}
    a, b = (["t" if major == "row" else "n" for *_, major in (absent | operands)[name]] for name in "AB")
    yield "layout", list(map("".join, zip(a, b, strict=True)))
