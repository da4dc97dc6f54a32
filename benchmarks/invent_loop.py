"""Runs invented schedules beside the best shipped ones on real ranks. Prints a Markdown table of their gains.

Usage: benchmarks/invent_loop.py SYSTEM.json LAUNCHER...    (scripts/closed-loop --invent calls it)

LAUNCHER is the command that starts `fusesim` on two ranks. The two schedules take turns, three times each. Where no
design is sure to win, the best one on the calibrated constants is run all the same, if it gains 1% there.
"""

import json
import statistics
import subprocess
import sys
from typing import Any

PROBLEMS = [
    ("ag-gemm", 1536, 3072, 1536),
    ("ag-gemm", 3072, 1536, 1280),
    ("ag-gemm", 2560, 768, 1792),
    ("gemm-rs", 1536, 1536, 3584),
    ("gemm-rs", 2304, 1792, 1280),
    ("gemm-rs", 1792, 2304, 2048),
    ("gemm-ar", 1280, 1536, 6144),
    ("gemm-ar", 768, 2560, 3072),
]
TURNS = 3


def answer(*words: str) -> Any:
    return json.loads(subprocess.check_output([*words, "--json"], stdin=subprocess.DEVNULL))


def measured_ms(command: list[str], name: str) -> float:
    ran = answer(*command, "--repeats=5")["schedules"]
    return float(next(each["time_us"] for each in ran if each["name"] == name)) / 1000


def main() -> None:
    system, launcher = f"--system={sys.argv[1]}", sys.argv[2:]
    print("| Op, M x N x K | Best shipped | A sure win | Predicted gain | Measured: shipped | invented | gain |")
    print("|---" * 7 + "|")
    for op, m, n, k in PROBLEMS:
        query = [op, system, "--ranks=2", "--dtype=fp32", f"--m={m}", f"--n={n}", f"--k={k}"]
        search = ["fusesim", "tune", *query, "--invent", "-o", "invented.json"]
        tuned = answer(*search)
        is_sure = tuned["invention"]["wins"]
        if not is_sure:
            tuned = answer(*search, "--set=model.exact=yes")
        found = tuned["invention"]
        knobs = [f"--{name}={value}" for name, value in tuned["flags"].items()]
        cells = [
            f"`{op}` {m} x {n} x {k}",
            f"`{found['shipped']}`",
            "Yes" if is_sure else "No",
            f"{found['gain']:+.1%}",
        ]
        if found["wins"]:
            runs = {
                found["shipped"]: [*launcher, "run", *query, f"--schedule={found['shipped']}", *knobs],
                "invented": [*launcher, "run", *query, "--own=invented.json", "--schedule=invented"],
            }
            turns = [[measured_ms(command, name) for name, command in runs.items()] for _ in range(TURNS)]
            shipped, invented = map(statistics.median, zip(*turns))
            cells += [f"{shipped:.0f} ms", f"{invented:.0f} ms", f"{shipped / invented - 1:+.1%}"]
        else:
            cells += ["Not run", "", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
