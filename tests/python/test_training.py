"""Training steps, through the command line and the package."""

import pytest
from conftest import shell

import fusesim


def test_a_pipelines_trace_is_replayed_as_one_job():
    step = "--config llama-3.1-8b --engine megatron --tp 2 --pp 4 --batch 8 --seq 4096"
    assert shell(f"fusesim predict model {step} --trace pipeline.json").returncode == 0
    plain = fusesim.replay("pipeline.json")
    assert fusesim.replay("pipeline.json", no_stragglers=True).time_us == pytest.approx(plain.time_us)
    # Every pause between passes has its cause.
    lines = shell("fusesim trace pipeline.json").stdout.splitlines()
    assert "latency" not in next(line for line in lines if "critical path" in line)
