"""Files and machines at their worst, through the command line."""

import csv
import gzip
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import shell

import fusesim

READERS = {
    "system": "systems FILE",
    "table": "validate FILE",
    "trace": "trace FILE",
    "replay": "replay FILE",
    "chakra": "replay FILE.0.et",
    "study": "sweep FILE",
    "chain": "shard FILE",
    "cases": "predict FILE",
    "config": "predict model --config FILE --batch 1 --seq 1",
    "routing": "predict moe-dispatch --hidden 64 --routing FILE",
}
MIB = 1 << 20


def bomb(start, filling):
    """2 GiB in 2 MiB. gzip reads members in a row as one file."""
    return gzip.compress(start) + gzip.compress(filling * (16 * MIB // len(filling))) * 128


HOSTILE = {
    "deep lists": lambda: b"[" * MIB,
    "deep objects": lambda: b'{"traceEvents":[' + b'{"args":' * MIB,
    "many keys": lambda: b"{" + b",".join(b'"%d":0' % key for key in range(MIB)) + b"}",
    "many objects": lambda: b'{"ops":[' + b"{}," * (5 * MIB) + b"{}]}",
    "many cells": lambda: b"op,time_us" + b"," * (60 * MIB) + b"\n",
    "many lines": lambda: b"op,time_us\n" + b"x\n" * (30 * MIB),
    "bomb of zeros": lambda: bomb(b"", b"\0"),
    "bomb of blanks": lambda: bomb(b'{"traceEvents":[', b" "),
    "bomb in a name": lambda: bomb(b'{"traceEvents":[{"name":"', b"a"),
    "bomb of events": lambda: bomb(
        b'{"traceEvents":[', b'{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":1},'
    ),
}


def assert_refused(arguments):
    # The limit on processor time is far above what a refusal takes; it ends a hang.
    done = shell(f"ulimit -v {1 << 20} -t 30; fusesim {arguments}")
    assert (done.returncode, done.stdout) == (2, ""), f"{arguments}: {done.stderr[:300]}"
    assert "out of memory" not in done.stderr, arguments
    assert 20 < len(done.stderr) < 2000, arguments


@pytest.mark.parametrize("kind", HOSTILE)
def test_every_reader_refuses_within_a_gibibyte(kind):
    Path("in.json").write_bytes(HOSTILE[kind]())
    Path("in.json.0.et").symlink_to("in.json")
    for command in READERS.values():
        assert_refused(command.replace("FILE", "in.json"))


@pytest.mark.parametrize(
    "arguments",
    [
        "predict all-reduce --bytes 1e30",
        "predict all-reduce --bytes 1 --ranks 1000000000",
        "predict gemm --m 2147483647 --n 2147483647 --k 2147483647",
        "predict all-to-all --ranks 100000 --bytes 1GiB --straggler 3:2",
        "predict ag-gemm --m 2000000000 --n 8 --k 8 --schedule row-tile",
        "predict moe --ranks 1024 --tokens 2000000000 --hidden 64 --ffn 64 --experts 8192 --top-k 256",
        "predict model --config llama-3.1-8b --batch 1000000000 --seq 1000000000",
        "predict moe --ranks 512 --tokens 256 --hidden 8 --ffn 8 --experts 512 --top-k 1 --schedule chunked"
        " --chunks 256",
        "check all-reduce --bytes 1 --ranks 100000",
        "sweep all-reduce --bytes 1:1000000000000",
        "sweep gemm --m 1:100000 --n 1:100000 --k 1:100000",
        "shard mm --mesh 100000x100000 --shapes 8x8 8x8 --placements RR RR",
        "systems /dev/zero",
        "trace /dev/zero",
    ],
)
def test_absurd_sizes_are_refused(arguments):
    assert_refused(arguments)


def test_small_files_that_ask_for_much_are_refused():
    schedule = fusesim.Schedule("doubling", "gemm-ar", ranks=2, m=2, n=2, k=2)
    x, main, sum_so_far = schedule.buffers(0), schedule.stream(0), schedule.scratch("sum", 2, 2)
    main.gemm(x["input"], x["weight"], x["out"])
    for _ in range(40):
        main.sum([x["out"], x["out"]], sum_so_far)
        main.sum([sum_so_far, sum_so_far], x["out"])
    schedule.save("doubling.json")
    assert_refused("check doubling.json")

    schedule = fusesim.Schedule("grid", "gemm-ar", ranks=2, m=1024, n=1024, k=2)
    main, grid, out = schedule.stream(0), schedule.scratch("grid", 1024, 1024), schedule.buffers(0)["out"]
    for line in range(1024):
        main.sum([], grid[line : line + 1])
    for line in range(1024):
        main.sum([grid[:, line : line + 1]], out[:, line : line + 1])
    schedule.save("grid.json")
    assert_refused("check grid.json")

    ops = [{"op": "tensordot", "dims": 0, "inputs": [f"t{n}", f"t{n}"], "output": f"t{n + 1}"} for n in range(32)]
    Path("chain.json").write_text(
        json.dumps({"mesh": 2, "tensors": {"t0": {"shape": [1], "placement": "R"}}, "ops": ops})
    )
    assert_refused("shard chain.json")

    log = {"config": {"ngpus": 64, "devices": [{}] * 100_000}, "results": [{"size": 8, "out_of_place": {"time": 1}}]}
    Path("all_reduce.json").write_text(json.dumps(log))
    assert_refused("validate all_reduce.json")


WRITERS = [
    "predict gemm-rs --m 512 --n 512 --k 512 --trace kept",
    "systems h100-sxm -o kept",
    "calibrate examples/logs/all_reduce_8.log --base h100-sxm -o kept",
    "sweep all-reduce --bytes 1:200 --csv kept",
    "sweep all-reduce --bytes 1:200 --jsonl kept",
    "sweep all-reduce --bytes 1,2 --report kept",
    "replay stored/trace-v1.json --trace kept",
    "view stored/trace-v1.json --screenshot kept",
]


@pytest.mark.parametrize("arguments", WRITERS)
def test_a_full_disk_leaves_the_old_file(arguments):
    Path("kept").write_text("old")
    done = shell(f"ulimit -f 1; fusesim {arguments}")
    assert done.returncode == 2
    assert "cannot be written" in done.stderr
    assert Path("kept").read_text() == "old"
    assert not list(Path().glob("*.tmp"))


def test_a_killed_sweep_leaves_the_old_file_and_goes_on():
    command = "fusesim sweep gemm-rs --m 64:64000:64 --n 512 --k 512 --threads 1 --csv"
    Path("real.csv").write_text("old")
    Path("real.csv").chmod(0o640)
    Path("kept.csv").symlink_to("real.csv")
    with subprocess.Popen([*command.split(), "kept.csv"]) as sweep:
        partial = Path("real.csv.partial")
        while sweep.poll() is None and (not partial.exists() or partial.stat().st_size < 1000):
            time.sleep(0.002)
        sweep.send_signal(signal.SIGKILL)
    assert Path("kept.csv").read_text() == "old"
    assert "Going on after" in shell(f"{command} kept.csv").stderr
    shell(f"{command} whole.csv")
    assert Path("real.csv").read_text() == Path("whole.csv").read_text()
    assert os.stat("real.csv").st_mode & 0o777 == 0o640
    assert not partial.exists()


NAME = "=1+1<script>\x1b]0;x\x07\x9b2J"


def assert_plain(text):
    assert "<script>" in text or "&#60;script" in text
    assert not set(text) & set("\x1b\x07\x9b")


def test_names_from_a_trace_stay_text():
    events = [{"ph": "X", "cat": "kernel", "name": NAME, "pid": 0, "tid": 7, "ts": 0, "dur": 5}]
    Path(f"{NAME}.json").write_text(json.dumps({"deviceProperties": [{"name": NAME}], "traceEvents": events}))
    for command in ("trace", "replay"):
        done = shell(f"fusesim {command} ./=*.json")
        assert_plain(done.stdout + done.stderr)
    result = fusesim.trace(f"{NAME}.json")
    assert "<script>" in result.top_kernels[0]["name"]
    assert "<script>" not in fusesim.Result(result.document, "top_kernels")._repr_html_()


def test_names_from_tables_and_systems_stay_text():
    system = {"format": "fusesim-system", "version": 1, "base": "h100-sxm", "name": NAME, "description": NAME}
    Path(f"{NAME}.json").write_text(json.dumps(system))
    rows = "".join(f"all-reduce,{1 << size},{20 + size},{NAME}\n" for size in range(10, 20))
    Path(f"{NAME}.csv").write_text(f"op,bytes,time_us,source\n{rows}{NAME},1,1,\n")
    study = {"op": "all-reduce", "title": NAME, "flags": {"bytes": [1, 2]}, "variants": [{"name": NAME}, {"name": "b"}]}
    Path("study.json").write_text(json.dumps(study))
    for command in [
        "systems ./=*.json",
        "predict all-reduce --bytes 1 --system ./=*.json",
        "validate ./=*.csv --rows",
        "sweep study.json --system =*.json --csv rows.csv --report sweep.html",
    ]:
        done = shell(f"fusesim {command}")
        assert_plain(done.stdout + done.stderr)
    Path(f"{NAME}.csv").write_text(f"op,bytes,time_us,source\n{rows}")
    done = shell("fusesim calibrate ./=*.csv --base ./=*.json -o fit.json --report fit.html")
    assert_plain(done.stdout + done.stderr)
    for page in ("sweep.html", "fit.html"):
        assert_plain(Path(page).read_text())
        assert "<script" not in Path(page).read_text()
    with open("rows.csv") as table:
        cells = [cell for row in csv.reader(table) for cell in row]
    assert_plain(" ".join(cells))
    assert not any(cell.startswith("=") for cell in cells)
