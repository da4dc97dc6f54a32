"""Times the cases that do not fold, and a sweep, with two builds in turn. Prints a Markdown table of their ratios.

Usage: benchmarks/against_build.py OLD NEW [--limit SECONDS] [CASE...]

OLD and NEW are the programs `fusesim`. A case is chosen by any part of its name. OLD is stopped at the limit, and the
ratio is then a lower bound.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CASES = {
    "`predict ag-gemm` on 500 ranks": "predict ag-gemm --ranks 500 --m 64000 --n 64000 --k 8192",
    "`tune gemm-rs` on 80 ranks": "tune gemm-rs --ranks 80 --m 8192 --n 8192 --k 28672",
    "`calibrate` on 300 fused rows": "calibrate fused.csv --base h100-sxm -o fitted.json",
    "DeepSeek-V3 with a routing file": "predict model --config deepseek-v3 --system h200-sxm --tp 1 --dp 32 --ep 32 "
    "--batch 1 --seq 4096 --routing routing.json",
    "`moe` with `zipf` on 160 ranks": "predict moe --ranks 160 --tokens 4096 --hidden 7168 --ffn 2048 --experts 256 "
    "--top-k 8 --dtype fp8-block --routing zipf:0.5",
    "A ring on 102,400 ranks": "predict all-reduce --bytes 1600MiB --algorithm ring --ranks 102400",
    "An unfolded ring on 1,024 ranks": "predict all-reduce --bytes 64MiB --algorithm ring --ranks 1024 --no-fold",
    "A sweep of 10,000 points": "sweep ag-gemm --m 8:80000:8 --n 57344 --k 8192 --schedule ring --csv /dev/null",
}


@dataclass
class Run:
    seconds: float
    mebibytes: float  # The peak of the program or of its engine, whichever is larger.
    answer: float | None
    has_ended: bool


def write_routing(path: Path) -> None:
    """58 layers of 256 experts, each layer with a skew of its own."""
    draws = random.Random(1)
    layers = []
    for _ in range(58):
        skew = draws.uniform(0.3, 1)
        layers.append([round(5000 * draws.lognormvariate(0, skew)) for _ in range(256)])
    path.write_text(json.dumps({"logical_count": layers}))


def write_fused_rows(path: Path, program: str) -> None:
    """Predictions for 300 shapes, with a tenth added and some noise, stand for a user's timings."""
    draws = random.Random(1)
    lines = ["op,ranks,m,n,k,schedule,time_us,serial_us"]
    for op, n, k in (("ag-gemm", 57344, 8192), ("gemm-rs", 8192, 28672)):
        for schedule in ("chunked", "ring", "tile-signal"):
            for m in range(512, 25601, 512):
                words = f"predict {op} --m {m} --n {n} --k {k} --schedule {schedule} --json".split()
                serial, fused = json.loads(subprocess.check_output([program, *words]))["schedules"]
                times = (f"{each['time_us'] * draws.gauss(1.1, 0.02):.1f}" for each in (fused, serial))
                lines.append(f"{op},8,{m},{n},{k},{schedule},{','.join(times)}")
    path.write_text("\n".join(lines) + "\n")


def run(program: str, case: str, limit: float) -> Run:
    words = case.split() + ([] if case.startswith("sweep") else ["--json"])
    with tempfile.TemporaryFile() as printed:
        start = time.perf_counter()
        process = subprocess.Popen(["timeout", str(limit), program, *words], stdout=printed, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0 and seconds < limit:
            raise SystemExit(f"{program} {case} failed")
        printed.seek(0)
        answer = json.load(printed).get("time_us") if status == 0 and "--json" in words else None
    return Run(seconds, usage.ru_maxrss / 1024, answer, status == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs=2, type=os.path.abspath)
    parser.add_argument("cases", nargs="*", default=[""])
    parser.add_argument("--limit", type=float, default=3600)
    arguments = parser.parse_intermixed_args()
    print("| Case | Old | New | Times as fast | Share of the memory | Answer, new over old |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_routing(Path("routing.json"))
        for name, case in CASES.items():
            if not any(part in name for part in arguments.cases):
                continue
            if "fused.csv" in case:
                write_fused_rows(Path("fused.csv"), arguments.programs[1])
            old, new = (run(program, case, arguments.limit) for program in arguments.programs)
            over = "" if old.has_ended else "over "
            memory = f"{new.mebibytes / old.mebibytes:.2f}" if old.has_ended else ""
            answer = f"{new.answer / old.answer:.4f}" if old.answer and new.answer else ""
            times = f"{over}{old.seconds:.3g} s | {new.seconds:.3g} s | {over}{old.seconds / new.seconds:.1f}"
            print(f"| {name} | {times} | {memory} | {answer} |", flush=True)


if __name__ == "__main__":
    main()
