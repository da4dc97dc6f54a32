"""Compares a sweep from Python, up to its data frame, with the same sweep of `fusesim`, turn by turn."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable

import fusesim

FLAGS = {"m": "256:65536:128", "n": "57344", "k": "8192", "ranks": "2,4,8"}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        words = [f"--{name}={value}" for name, value in FLAGS.items()]
        command = [f"{fusesim.__path__[0]}/bin/fusesim", "sweep", "ag-gemm", *words]
        ways: dict[str, Callable[[], object]] = {
            "fusesim.sweep": lambda: fusesim.sweep("ag-gemm", **FLAGS),
            "fusesim.sweep, to pandas": lambda: fusesim.sweep("ag-gemm", **FLAGS).to_pandas(),
            "--json": lambda: subprocess.run([*command, "--json"], capture_output=True, check=True),
            "--csv": lambda: subprocess.run([*command, "--csv", f"{folder}/rows.csv"], capture_output=True, check=True),
        }
        rounds = [{name: seconds(work) for name, work in ways.items()} for _ in range(7)]
    for name in ways:
        share = statistics.median(each["--csv"] / each[name] for each in rounds)
        print(f"{name}: {statistics.median(each[name] for each in rounds):.2f} s, {share:.2f} of the speed of --csv")


if __name__ == "__main__":
    main()
