"""A file of each format and version, as users may have stored it. Those in tests/stored never change.

The C++ tests open the system, the benchmark file and the trace.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import shell

import fusesim


def test_a_schedule_of_version_1():
    # Two GEMMs of 2 x 500 x 1000 x 500 FLOP take 5 us each. The first one's 1 MB takes 20 us to push.
    assert fusesim.predict("stored/schedule-v1.json", system="ideal").time_us == pytest.approx(25)


def test_every_step_of_version_1():
    for name in ("schedule-v1-collectives.json", "schedule-v1-norm.json"):
        assert fusesim.run(f"stored/{name}").ok


def test_a_study_of_version_1():
    # 1 MB a rank, from each of the other ranks, at 50 and at 100 GB/s.
    assert [row["time_us"] for row in fusesim.sweep("stored/study-v1.json")] == [20, 60, 10, 30]


def test_a_chain_of_version_1():
    # The product of two shards of the summed dimension is Partial.
    result = fusesim.shard("stored/chain-v1.json")
    assert (result.output, result.collectives) == ("R", ["ar0"])


def test_a_benchmark_file_whose_kernels_are_named_as_ops():
    [read] = fusesim.calibrate("stored/bench-v1-kernels.json", base="cpu", output="fit.json")
    assert (read["rows"], read["used"]) == (3, 1)


def test_kernel_names_of_version_1():
    event = {"ph": "X", "cat": "kernel", "name": "ours::FastSwap", "pid": 0, "tid": 7, "ts": 0, "dur": 30}
    Path("profile.json").write_text(json.dumps({"traceEvents": [event]}))
    assert fusesim.trace("profile.json", kernels="stored/kernels-v1.json").ranks[0]["comm_us"] == 30


def test_a_measurement_table():
    score = fusesim.validate("stored/table-v1.csv").tables[0]
    assert (score["rows"], score["time_error"]["worst_percent"]) == (4, 0)


def test_attention_that_ran_on_one_device_stays_there():
    def predicted(table):
        return [row["time_us"] for row in fusesim.validate(table, system="ideal", rows=True).tables[0]["each_row"]]

    # 8 heads x 4 x 64 FLOPs for each of 64 x 65 / 2 pairs, though the row says 2 ranks.
    alone = pytest.approx(2048 * 2080 / 1e8, rel=1e-2)
    assert predicted("stored/table-v1-run.csv") == [alone]
    shutil.copy("stored/table-v1-run.csv", "more.csv")
    run = "fusesim run attention --batch 1 --seq 64 --heads 8 --head-dim 64 --schedule serial --csv more.csv"
    assert shell(f"{run} && {run} --ranks 2").returncode == 0
    old, new, shared = predicted("more.csv")
    assert (old, new) == (alone, alone)
    assert shared != alone


def test_a_sweep_that_was_cut_short_at_version_1():
    shutil.copy("stored/sweep-v1.progress", "rows.csv.progress")
    done = shell("fusesim sweep stored/study-v1.json --csv rows.csv")
    assert "Going on after 2 of 4" in done.stderr
    # The rows that are new also carry their warnings.
    assert re.sub("; warning: .*", "", Path("rows.csv").read_text()) == Path("stored/table-v1.csv").read_text()


def test_a_sweep_of_least_values_that_was_cut_short_before_they_had_intervals():
    shutil.copy("stored/sweep-v1-least.progress", "rows.csv.progress")
    done = shell(
        "fusesim sweep all-gather --system ideal --ranks 2,4,8 --bytes 8MB --least link.bandwidth --goal time=1ms"
        " --csv rows.csv --json"
    )
    assert "Going on after 1 of 3" in done.stderr
    answers = json.loads(done.stdout)["least_values"]
    # A rank receives the others' 4, 6 and 7 MB.
    assert [each["value"] for each in answers] == pytest.approx([4e9, 6e9, 7e9], rel=2e-3)
    assert [each["low"] for each in answers] == [None, answers[1]["value"], answers[2]["value"]]


@pytest.mark.parametrize(
    ("command", "name"), [("predict", "schedule"), ("sweep", "study"), ("shard", "chain"), ("systems", "system")]
)
def test_a_later_version_is_named(command, name):
    Path("later.json").write_text(Path(f"stored/{name}-v1.json").read_text().replace('"version": 1', '"version": 2'))
    done = shell(f"fusesim {command} later.json")
    assert done.returncode == 2
    assert "version" in done.stderr
