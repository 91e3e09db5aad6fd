"""Prints the figures that a stored `tcsweep reproduce` judged as Markdown, latencies and throughputs apart.

python benchmarks/reproduction_table.py RUN [--store DIR]
"""

import argparse

from tcsweep.kernels.row import Row
from tcsweep.results import judge_run

HEADER = """\
| Figure | Published | Measured | Unit | Ratio | Tolerance | Verdict |
|---|--:|--:|---|--:|--:|---|"""


def line(row: Row) -> str:
    measured, ratio = (f"{row['measured']:.5g}", f"{row['ratio']:.3f}") if row["measured"] else ("", "")
    if scaled := row["at_datasheet_clock"]:
        ratio += f" ({scaled:.5g} at the datasheet's clock)"
    verdict = "**differs**" if row["verdict"] == "differs" else row["verdict"]
    if row["reason"]:
        verdict += ": " + row["reason"].replace("|", "\\|")
    cells = (
        f"`{row['id']}`",
        f"{row['published']:g}",
        measured,
        row["unit"],
        ratio,
        f"{row['tolerance']:.1%}",
    )
    return f"| {' | '.join(cells)} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--store", default="runs")
    arguments = parser.parse_args()
    table = judge_run(arguments.run, arguments.store).figures
    figures = table.astype(object).where(table.notna(), None).to_dict("records")
    judged = [row for row in figures if row["verdict"] != "not_comparable"]
    for gpu in dict.fromkeys(row["gpu_name"] for row in judged):
        for title, latency in (("Latencies", True), ("Throughputs", False)):
            rows = [
                row for row in judged if row["gpu_name"] == gpu and (row["metric"] == "latency") == latency
            ]
            if rows:
                met = sum(row["verdict"] == "reproduced" for row in rows)
                print(f"### {title} on the {gpu}: {met} of {len(rows)} reproduced\n")
                print(HEADER, *map(line, rows), "", sep="\n")


if __name__ == "__main__":
    main()
