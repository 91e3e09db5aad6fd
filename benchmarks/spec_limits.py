"""Times `tcsweep plan` on large and on hostile specs, and the expansion of a million points.

Run as `python benchmarks/spec_limits.py`. It needs no GPU. Times include starting Python.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tcsweep.sweeps import Sweep

MIB = 2**20
MMA = "axes:\n  instruction: mma\n  shape: m16n8k16\n"
EVERYTHING = "axes: {instruction: all, shape: all, input_type: all, accumulate_type: all, operands: all"
MILLION = (
    MMA + "  ilp: {from: 1, to: 10}\n  iterations: {from: 1, to: 1000}\n  grid_blocks: {from: 1, to: 100}\n"
)


def filled(head: str, unit: str, tail: str = "") -> str:
    return head + unit * ((MIB - len(head) - len(tail)) // len(unit)) + tail


def bomb(form: str) -> str:
    levels = (f"k{i + 1}: &k{i + 1} " + form.format(", ".join([f"*k{i}"] * 9)) for i in range(30))
    return "k0: &k0 {a: 1}\n" + "\n".join(levels)


def tangle() -> str:
    names = ("ilp", "iterations", "warps_per_block", "blocks_per_sm", "grid_blocks")
    axes = "".join(f"  {name}: {{from: 1, to: 64}}\n" for name in names)
    rules = (f"- {{{name}: {value}, fill: zeros}}\n" for name in names for value in range(1, 65))
    return MMA + axes + "exclude:\n" + "".join(rules)


def tuning(sizes: int, count: int, *conditions: str) -> str:
    """A user's kernel with `count` axes, A, B and so on, of `sizes` values each."""
    kernel = "kernel: {source: {text: A B C D E F G H}, entry: k, flops: 1}"
    axes = "".join(f"  {name}: {{from: 1, to: {sizes}}}\n" for name in "ABCDEFGH"[:count])
    return f"workload: custom\n{kernel}\naxes:\n{axes}where:\n" + "".join(f"- {one}\n" for one in conditions)


SPECS = {
    "one point": MMA,
    "a million points": MILLION,
    "one axis of two million": MMA + "  iterations: {from: 1, to: 2000000}\n",
    "every instruction": EVERYTHING + "}",
    "10,000 single points": "include:\n"
    + "".join(f"- {{instruction: mma, shape: m16n8k16, iterations: {i + 1}}}\n" for i in range(10_000)),
    "10,000 custom cases": tuning(1, 1, "A > 0")
    + "cases:\n"
    + "".join(f"- {{B: {i + 1}, C: {i % 97}, D: {i % 89}}}\n" for i in range(10_000)),
    "where on a million points": MILLION + "where: iterations % ilp == 0 or grid_blocks < 50",
    "where on an axis of two million": tuning(2_000_000, 1, "A % 3 == 0"),
    "where on 43 million, 8 axes": tuning(9, 8, "A * B == C * D", "E % F == 0", "64 <= A * E * G * H <= 512"),
    "where on 49 million, 2 axes": tuning(7_000, 2, "A % B == 0"),
    "where past 2**64, a million": tuning(100, 3, "A ** 5 * B ** 5 * C % 7 == 1"),
    "where leaves too many": tuning(7_000, 2, "A != B"),
    "where leaves none of 49 million": tuning(7_000, 2, "A * B < 0"),
    "where on a billion": tuning(1_000, 3, "A == B == C"),
    "where past 2**64, 49 million": tuning(7_000, 2, "A ** 4 * B ** 4 % 1001 == 1"),
    "200 conditions on 49 million": tuning(7_000, 2, *["A % B + B % A >= 0"] * 199, "A == B"),
    "a billion points": MILLION + "  warps_per_block: {from: 1, to: 1000}\n",
    "a range of a billion": MMA + "  iterations: {from: 1, to: 1000000000}\n",
    "two ranges, twice": MMA
    + "  iterations: [{from: 1, to: 1000000}, {from: 1000001, to: 2000000}]\n  ilp: [1, 2]\n"
    + "exclude: [{iterations: 5}]",
    "every instruction, too often": EVERYTHING
    + ", smem_padding: {from: 0, to: 256}, ilp: {from: 1, to: 64}, "
    "warps_per_block: {from: 1, to: 16}}",
    "tangled exclude rules": tangle(),
    "over 1 MiB": "#" * (MIB + 1),
    "1 MiB of values": filled(MMA + "  ilp: [", "1,", "1]"),
    "the most values, the last bad": MMA
    + "  iterations: ["
    + ",".join(map(str, range(99_000, -1, -1)))
    + "]",
    "`all` 99,000 times": "axes: {instruction: mma, shape: [" + "all," * 99_000 + "]}",
    "1 MiB of brackets": filled("axes: ", "["),
    "1 MiB of dashes": filled("", "- "),
    "1 MiB of documents": filled("", "---\n"),
    "1 MiB in one value": filled(MMA + "  fill: ", "n"),
    "1 MiB of empty points": filled("include: [", "{},", "{}]"),
    "99,000 wrong entries": "include: [" + "1," * 99_000 + "]",
    "alias bomb": bomb("[{}]"),
    "merge-key bomb": bomb("{{<<: [{}]}}"),
}


def plan(path: Path) -> tuple[int, float, float, float]:
    """The exit code, seconds, CPU seconds and peak MB of one `tcsweep plan`."""
    command = [str(Path(sys.executable).with_name("tcsweep")), "plan", str(path)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return os.waitstatus_to_exitcode(status), seconds, cpu_s, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        for name, text in SPECS.items():
            path.write_text(text)
            print("{:32} exit {}  {:5.2f} s  {:5.2f} CPU s  {:4.0f} MB".format(name, *plan(path)))
        path.write_text(MILLION)
        start = time.perf_counter()
        count = sum(1 for _ in Sweep.load(path).points())
        print(f"expansion: {count / (time.perf_counter() - start):,.0f} points/s")


if __name__ == "__main__":
    main()
