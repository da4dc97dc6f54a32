"""Progress and Ctrl-C. Each test waits for the progress to show, so none depends on how fast the machine is."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

import fusesim

ENDLESS = "all-reduce --bytes 64MiB:900000MiB:1MiB --ranks 64 --algorithm ring --no-fold"


def interrupted(command):
    """Runs a command with a terminal as its standard error, and sends Ctrl-C once it has shown an estimate."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    shown = b""
    try:
        while b" left" not in shown:
            shown += os.read(ours, 1000)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate(timeout=120)[0]
    finally:
        process.kill()
        os.close(ours)
    return shown.decode(), printed, process.returncode


def test_a_sweep_shows_an_estimate_and_keeps_its_rows():
    shown, printed, status = interrupted(["fusesim", "sweep", *ENDLESS.split(), "--json"])
    assert re.search(r"\d+ of 899937 points, about \d+ (s|min) left", shown)
    document = json.loads(printed)
    assert document["warnings"][-1] == f"Ctrl-C ended the sweep after {len(document['rows'])} points"
    assert status == -signal.SIGINT


def test_python_raises_the_interrupt_with_the_best_result():
    program = """
import fusesim
try:
    fusesim.sweep("all-reduce", bytes="64MiB:900000MiB:1MiB", ranks=64, algorithm="ring", no_fold=True)
except KeyboardInterrupt as interrupt:
    print(interrupt.result.table()[0]["time_us"])
"""
    _, printed, status = interrupted([sys.executable, "-c", program])
    first = fusesim.predict("all-reduce", bytes="64MiB", ranks=64, algorithm="ring")
    assert (status, float(printed)) == (0, pytest.approx(first.time_us, rel=1e-5))


def test_a_logger_may_stand_in_for_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", object())
    assert fusesim.predict("send-recv", system="ideal", bytes=10**6).time_us == 20


def test_a_fork_has_engines_of_its_own():
    query = {"m": 8192, "n": 8192, "k": 8192, "ranks": 5}
    wanted = fusesim.predict("gemm-rs", **query).time_us
    child = os.fork()
    same = all(fusesim.predict("gemm-rs", **query).time_us == pytest.approx(wanted) for _ in range(5))
    if child == 0:
        os._exit(0 if same else 1)
    assert same and os.waitpid(child, 0)[1] == 0
