"""Schedules as functions. tests/sim/schedule_function_test.cpp has their hand-derived times in a model."""

import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fusesim

pytestmark = pytest.mark.filterwarnings("ignore::fusesim.ResultWarning")

# A rank's rows take 20,000 us at 5 GB/s, and a half's GEMM 5000 us. Only the last piece's GEMM is exposed.
SLOW_LINK = {"system": "ideal", "ranks": 2, "m": 10000, "n": 10000, "k": 10000, "set": {"link.bandwidth": "0.1x"}}
SMALL = {"ranks": 2, "m": 64, "n": 48, "k": 80}
TINY = {"config": "examples/tiny-dense.json", "tp": 2, "batch": 1, "seq": 8}


@fusesim.schedule("ag-gemm", row_pieces=[1, 2, 3, 5], waits=True)
def fetch(schedule, row_pieces, waits):
    ranks, m = schedule.ranks, schedule.size("m")
    if m % (ranks * row_pieces):
        raise fusesim.Declined("its pieces are unequal")
    fetched = schedule.scratch("fetched", m, schedule.size("k")).split(ranks)
    for me in range(ranks):
        mine = schedule.buffers(me)
        out, main, side = mine["out"].split(ranks), schedule.stream(me), schedule.stream(me, 1)
        side.barrier()
        main.gemm(mine["input"], mine["weight"], out[me])
        for owner in ((me + step) % ranks for step in range(1, ranks)):
            for source, rows, result in zip(
                *(box.split(row_pieces) for box in (mine["input"], fetched[owner], out[owner]))
            ):
                side.get(owner, source, rows)
                if waits:
                    main.follow(side)
                main.gemm(rows, mine["weight"], result)


@fusesim.schedule("ag-gemm")
def racy(schedule):
    fetch(schedule, waits=False)


@fusesim.schedule("gemm-ar")
def after_the_product(schedule):
    partial = schedule.scratch("partial", schedule.size("m"), schedule.size("n"))
    for me in range(schedule.ranks):
        mine = schedule.buffers(me)
        schedule.stream(me).gemm(mine["input"], mine["weight"], partial)
        schedule.stream(me).all_reduce(partial, mine["out"])


@fusesim.schedule("ar-norm")
def before_the_norm(schedule):
    for me in range(schedule.ranks):
        mine = schedule.buffers(me)
        schedule.stream(me).all_reduce(mine["input"], mine["summed"])
        schedule.stream(me).norm(mine["summed"], mine["residual"], mine["weight"], mine["residual_out"], mine["out"])


def test_a_function_is_predicted_swept_and_tuned():
    assert fusesim.predict(fetch, **SLOW_LINK).time_us == pytest.approx(25000)
    rows = fusesim.sweep(fetch, **SLOW_LINK, knob={"row_pieces": [1, 2, 3, 10]}, threads=2).table()
    mine = [row for row in rows if row["schedule"] == "fetch"]
    assert [row.get("time_us") for row in mine] == [25000, 22500, None, 20500]
    assert "its pieces are unequal" in mine[2]["error"]
    assert sum(row["schedule"] == "ring" for row in rows) == 4
    best = fusesim.tune(fetch, **SLOW_LINK).table()[0]
    assert best["time_us"] == pytest.approx(21000)
    assert "row-pieces=5" in str(best)


def test_validate_gives_a_function_to_the_rows_that_name_it():
    query = "ag-gemm,ideal,2,10000,10000,10000,link.bandwidth=0.1x"
    lines = [f"{query},fetch,,25000", f"{query},fetch,row_pieces=2,22500", f"{query},serial,,30000"]
    Path("mine.csv").write_text("\n".join(["op,system,ranks,m,n,k,set,schedule,knob,time_us", *lines]))
    (table,) = fusesim.validate("mine.csv", own=fetch).table()
    assert (table["rows"], table["time_error.worst_percent"]) == (3, 0)


def test_other_processes_run_and_show_a_function():
    assert [row["name"] for row in fusesim.run(fetch, **SMALL, knob={"row_pieces": 2}) if row["ok"]][-1] == "fetch"
    assert fusesim.run("model", **TINY, sequence_parallel=True, own=fetch, fusions="serial+fetch").ok
    fusesim.view(fetch, **SMALL, screenshot="fetch.png")
    assert Path("fetch.png").stat().st_size > 1000


@pytest.mark.parametrize("function", [after_the_product, before_the_norm])
def test_a_models_all_reduce_takes_either_op(function):
    step = {**TINY, "own": function, "fusions": {"all-reduce": function.name}}
    assert fusesim.check("model", **step).ok
    # Both restate the serial schedule.
    assert fusesim.predict("model", **step, system="ideal").table()[-1]["speedup"] == pytest.approx(1)


def test_a_fault_is_listed_by_check_and_stops_all_else():
    assert fusesim.check(racy, **SMALL).table()[0]["findings"][0]["kind"] == "unready read"
    for command in (fusesim.predict, fusesim.sweep, fusesim.tune, fusesim.run):
        with pytest.raises(fusesim.CheckFailed, match=r"--m 64.*racy fails.*unready read"):
            command(racy, **SMALL)


def test_an_exception_keeps_its_traceback_and_names_the_shape():
    @fusesim.schedule("ag-gemm", parts=0)
    def broken(schedule, parts):
        return schedule.ranks // parts

    for _ in range(2):
        with pytest.raises(ZeroDivisionError) as raised:
            fusesim.sweep(broken, **{**SMALL, "m": [64, 128, 256]}, threads=3)
        assert traceback.extract_tb(raised.tb)[-1].name == "broken"
        assert "--knob parts=0" in raised.value.__notes__[0]


def test_ctrl_c_reaches_a_function_that_is_running(request):
    # A background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    @fusesim.schedule("ag-gemm")
    def slow(schedule):
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait(60)

    with pytest.raises(KeyboardInterrupt):
        fusesim.sweep(slow, **{**SMALL, "m": [64, 128]}, threads=2)
    assert fusesim.predict(fetch, **SMALL).schedule == "fetch"


def test_each_call_sees_the_function_as_it_is_now():
    pieces = 1
    edited = fusesim.schedule("ag-gemm", name="edited")(lambda schedule: fetch(schedule, row_pieces=pieces))
    assert fusesim.predict(edited, **SLOW_LINK).time_us == pytest.approx(25000)
    pieces = 2
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: round(fusesim.predict(edited, **SLOW_LINK).time_us), range(3))) == [22500] * 3


def test_a_schedule_of_one_shape_is_taken_as_own_too():
    shape = {key: SLOW_LINK[key] for key in ("ranks", "m", "n", "k")}
    one = fetch(fusesim.Schedule("one", "ag-gemm", **shape), row_pieces=5)
    assert fusesim.predict("ag-gemm", **SLOW_LINK, own=one, schedule="one").time_us == pytest.approx(21000)


def attend_to(schedule, distances):
    for me in range(schedule.ranks):
        main, side = schedule.stream(me), schedule.stream(me, 1)
        side.barrier()
        main.attend(me)
        for step in range(1, schedule.ranks):
            owner = (me + step) % schedule.ranks
            side.get(owner, schedule.buffers(owner)["keys"], schedule.keys_of(owner))
            if step in distances:
                main.follow(side)
                main.attend(owner)


def test_a_proof_under_a_window_does_not_count_for_full_attention():
    near = fusesim.schedule("attention", name="near")(lambda schedule: attend_to(schedule, (1, 3)))
    shape = {"ranks": 4, "batch": 1, "seq": 1024, "heads": 4, "head_dim": 64, "schedule": near}
    assert fusesim.predict(near, **shape, sliding_window=16).schedule == "near"
    with pytest.raises(fusesim.CheckFailed, match="Rank 0 never attends to the keys of rank 2"):
        fusesim.sweep(near, **shape, sliding_window=[16, 1024], threads=1)


def test_attention_runs_where_ranks_share_neither_the_sequence_nor_the_heads_evenly():
    pull = fusesim.schedule("attention", name="pull")(lambda schedule: attend_to(schedule, range(1, schedule.ranks)))
    for ranks, seq in ((4, 30), (3, 31)):
        assert fusesim.run(pull, ranks=ranks, batch=2, seq=seq, heads=4, kv_heads=2, head_dim=8).ok
    step = {**TINY, "tp": 1, "cp": 2, "phase": "train", "own": pull, "fusions": {"context": pull}}
    assert fusesim.run("model", **step).ok


def test_a_least_value_names_its_schedule():
    shape = {key: SLOW_LINK[key] for key in ("system", "ranks", "m", "n", "k")}
    answer = fusesim.predict(fetch, **shape, least="link.bandwidth", goal={"exposed": "0%"})
    assert answer.least["schedule"] in ("fetch", "ring")


def test_a_schedule_without_the_shipped_ones_barriers_is_warned_of():
    assert any(
        "fetch has one barrier" in text for text in fusesim.predict(fetch, ranks=2, m=512, n=512, k=512).warnings
    )


def test_mistakes_are_named():
    with pytest.raises(fusesim.Error, match="name the op"):
        fusesim.schedule(print)
    with pytest.raises(fusesim.Error, match="needs its op"):
        fusesim.predict(print, **SMALL)
    with pytest.raises(fusesim.Error, match="gemm-rs"):
        fusesim.schedule("gemm-sr")(print)
    with pytest.raises(fusesim.Error, match="one word"):
        fusesim.schedule("gemm-rs", tile=[(128, 256)])(print)
