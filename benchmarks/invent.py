"""Runs `tune` and `tune --invent` on 50 problems on five systems, and prints a Markdown table of the predicted gains.

Usage: benchmarks/invent.py [--rows] [FUSESIM]    (default build/bin/fusesim)

It fails if an answer is worse than `tune`'s, if a winner's file fails `check` or is predicted another time, or if a
search takes 30 s of processor time.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SYSTEMS = ["h100-sxm", "b200-sxm", "a800-sxm", "mi300x", "ascend-910b"]
# The layers of Llama's 8B, 70B and 405B, from a decode batch to a long prefill: op, ranks, M, N and K.
PROBLEMS = [
    ("ag-gemm", 8, 8192, 57344, 8192),
    ("ag-gemm", 8, 1024, 10240, 8192),
    ("ag-gemm", 4, 4096, 6144, 4096),
    ("ag-gemm", 16, 16384, 18432, 16384),
    ("gemm-rs", 8, 8192, 8192, 28672),
    ("gemm-rs", 4, 1024, 4096, 14336),
    ("gemm-rs", 16, 8192, 16384, 53248),
    ("gemm-ar", 8, 4096, 8192, 28672),
    ("gemm-ar", 8, 256, 8192, 8192),
    ("gemm-ar", 2, 2048, 4096, 14336),
]
MOST_SECONDS = 30


@dataclass
class Row:
    system: str
    problem: str
    invention: dict[str, Any]
    seconds: float


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def answer(*words: str) -> Any:
    return json.loads(subprocess.run([*words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def search(program: str, system: str, problem: tuple[str, int, int, int, int], file: str) -> Row:
    op, ranks, m, n, k = problem
    words = [program, "tune", op, f"--system={system}", f"--ranks={ranks}", f"--m={m}", f"--n={n}", f"--k={k}"]
    start = processor_seconds()
    invented = answer(*words, "--invent", "-o", file)
    row = Row(system, f"`{op}` {m} x {n} x {k}, {ranks} ranks", invented["invention"], processor_seconds() - start)
    if invented["time_us"] > answer(*words)["time_us"]:
        sys.exit(f"worse than tune: {system} {row.problem}")
    answer(program, "check", file, f"--system={system}")
    if answer(program, "predict", file, f"--system={system}")["time_us"] != invented["time_us"]:
        sys.exit(f"the file takes another time: {system} {row.problem}")
    return row


def summary(name: str, rows: list[Row]) -> str:
    wins = [row.invention for row in rows if row.invention["wins"]]
    cells = [name, f"{len(wins)} of {len(rows)}"]
    for key in ("gain", "gain_low"):
        gains = [win[key] for win in wins]
        cells.append(f"{statistics.median(gains):.1%} / {max(gains):.1%}" if gains else "")
    seconds = [row.seconds for row in rows]
    return f"| {' | '.join(cells)} | {statistics.median(seconds):.1f} / {max(seconds):.1f} s |"


def details(row: Row) -> str:
    best = row.invention
    decisions = ", ".join(f"{each['name']} {each['value']}" for each in best["decisions"])
    return (
        f"| `{row.system}` | {row.problem} | `{best['shipped']}` {best['shipped_us']:.0f} µs | {best['gain']:+.1%} | "
        f"{best['gain_low']:+.1%} | {row.seconds:.1f} s | {best['designs']} | {decisions if best['wins'] else ''} |"
    )


def main() -> None:
    programs = [word for word in sys.argv[1:] if word != "--rows"]
    program = programs[0] if programs else str(Path(__file__).resolve().parent.parent / "build/bin/fusesim")
    lists_rows = "--rows" in sys.argv
    if lists_rows:
        print("| System | Problem | Tuned | Gain | Low end | Time | Designs | Winner |\n" + "|---" * 8 + "|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for system in SYSTEMS:
            for problem in PROBLEMS:
                rows.append(search(program, system, problem, f"{folder}/winner.json"))
                if lists_rows:
                    print(details(rows[-1]), flush=True)
    print("\n| System | Wins | Their gain: median / most | Its low end | Processor time: median / most |")
    print("|---" * 5 + "|")
    for system in SYSTEMS:
        print(summary(f"`{system}`", [row for row in rows if row.system == system]))
    print(summary("All", rows))
    if max(row.seconds for row in rows) >= MOST_SECONDS:
        sys.exit(f"a search took {MOST_SECONDS} s or more")


if __name__ == "__main__":
    main()
