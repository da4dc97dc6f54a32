import json
import pickle
from pathlib import Path

import pytest
from conftest import shell

import fusesim


def chunked(op, ranks, chunks=2, **shape):
    """The same work as the built-in `chunked`, from collectives."""
    schedule = fusesim.Schedule("mine", op, ranks=ranks, **shape)
    wide = schedule.scratch("wide", shape["m"], shape["k" if op == "ag-gemm" else "n"])

    def pieces(box, chunk):
        return [block.split(chunks)[chunk] for block in box.split(1 if op == "gemm-ar" else ranks)]

    for me in range(ranks):
        x, main, side = schedule.buffers(me), schedule.stream(me, 0), schedule.stream(me, 1)
        for chunk in range(chunks):
            if op == "ag-gemm":
                side.all_gather(x["input"].split(chunks)[chunk], pieces(wide, chunk))
                main.follow(side)
                main.gemm(pieces(wide, chunk), x["weight"], pieces(x["out"], chunk))
                continue
            main.gemm(pieces(x["input"], chunk), x["weight"], pieces(wide, chunk))
            side.follow(main)
            if op == "gemm-rs":
                side.reduce_scatter(pieces(wide, chunk), x["out"].split(chunks)[chunk])
            else:
                side.all_reduce(pieces(wide, chunk)[0], x["out"].split(chunks)[chunk])
    return schedule


@pytest.mark.parametrize("op", ["ag-gemm", "gemm-rs", "gemm-ar"])
def test_a_rewritten_built_in_schedule_takes_its_time(op):
    result = fusesim.predict(chunked(op, 8, m=4096, n=8192, k=8192), chunks=2)
    times = {row["name"]: row["time_us"] for row in result}
    assert result.schedule == "mine"
    assert times["mine"] == pytest.approx(times["chunked"], rel=1e-6)


@pytest.mark.parametrize("op", ["ag-gemm", "gemm-rs", "gemm-ar"])
@pytest.mark.parametrize("algorithm", ["ring", "one-shot", "halving-doubling"])
def test_it_gives_the_right_numbers_on_ragged_shapes(op, algorithm):
    result = fusesim.run(chunked(op, 3, m=37, n=20, k=31), algorithm=algorithm, repeats=1)
    assert result.ok
    assert result.schedules[-1]["name"] == "mine"
    assert result.schedules[-1]["compared"] > 0


@pytest.mark.parametrize("algorithm", ["library", "tree"])
def test_a_norm_runs_beside_the_next_all_reduce(algorithm):
    def write(follows):
        schedule = fusesim.Schedule("mine", "ar-norm", ranks=2, tokens=8, hidden=32, quant="fp8")
        for me in range(2):
            x, wire, kernels = schedule.buffers(me), schedule.stream(me, 0), schedule.stream(me, 1)
            for rows in (slice(0, 4), slice(4, 8)):
                wire.all_reduce(x["input"][rows], x["summed"][rows])
                if follows:
                    kernels.follow(wire)
                kernels.norm(
                    x["summed"][rows], x["residual"][rows], x["weight"], x["residual_out"][rows], x["normed"][rows]
                )
                kernels.quantise(x["normed"][rows], x["out"][rows], x["scales"][rows])
        return schedule

    assert fusesim.run(write(follows=True), algorithm=algorithm).ok
    assert not fusesim.check(write(follows=False), algorithm=algorithm).ok


def test_sms_add_into_the_owner():
    def write(with_barrier):
        schedule = fusesim.Schedule("mine", "gemm-rs", ranks=2, m=8, n=8, k=8)
        partial = schedule.scratch("partial", 8, 8)
        for me in range(2):
            x, main = schedule.buffers(me), schedule.stream(me)
            main.sum([], x["out"])
            main.gemm(x["input"], x["weight"], partial)
            if with_barrier:
                main.barrier()
            for owner, block in enumerate(partial.split(2)):
                main.put(block, owner, x["out"], accumulate=True, sms=8, notify="added")
            main.wait("added", 2)
        return schedule

    assert fusesim.run(write(with_barrier=True)).ok
    assert "race" in [finding["kind"] for finding in fusesim.check(write(with_barrier=False)).schedules[0]["findings"]]


def test_only_check_takes_a_wrong_schedule():
    schedule = fusesim.Schedule("idle", "gemm-rs", ranks=2, m=8, n=8, k=8)
    assert fusesim.check(schedule).schedules[0]["findings"][0]["kind"] == "missing output"
    schedule.stream(0).wait("never")
    assert "deadlock: rank 0 task 0 (wait for never)" in repr(fusesim.check(schedule))
    for command in (fusesim.predict, fusesim.run):
        with pytest.raises(fusesim.CheckFailed, match="deadlock"):
            command(schedule)
    schedule.save("idle.json")
    for command in ("check", "predict", "run", "view --screenshot x.png"):
        assert shell(f"fusesim {command} idle.json").returncode == 1
    for command in ("sweep", "tune"):
        assert "schedule file" in shell(f"fusesim {command} idle.json").stderr


def test_a_file_is_checked_run_and_viewed():
    from push import push

    push(4, 64, 32, 48).save("push.json")
    assert fusesim.Schedule.load("push.json").buffers(3)["out"].shape == (16, 32)
    assert json.loads(shell("fusesim run push.json --json").stdout)["schedule"] == "push"
    state = fusesim.view("push.json", screenshot="push.png")
    assert "push" in json.dumps(state.runs[0])
    assert Path("push.png").read_bytes().startswith(b"\x89PNG")


def test_a_step_may_not_race_with_itself_or_lose_digits():
    schedule = fusesim.Schedule("mine", "gemm-ar", ranks=2, m=16, n=16, k=32, dtype="fp32")
    x, main = schedule.buffers(0), schedule.stream(0)
    wide, narrow = schedule.scratch("wide", 17, 16), schedule.scratch("narrow", 16, 16, "bf16")
    for step, cause in [
        (lambda: main.gemm(wide[:16], x["weight"], wide[:16]), "within the step"),
        (lambda: main.gemm(x["input"].split(2), x["weight"], [wide[:8], wide[:8]]), "within the step"),
        (lambda: main.sum([wide[:16]], wide[1:]), "within the step"),
        (lambda: main.put(wide[:16], 0, wide[1:]), "within the step"),
        (lambda: main.sum([wide[:16]], narrow), "may change only to fp32"),
        (lambda: main.all_reduce(wide[:16], narrow), "may change only to fp32"),
    ]:
        with pytest.raises(fusesim.Error, match=cause):
            step()
    main.sum([wide, wide], wide)
    main.put(wide[:16], 1, wide[1:])


def test_a_schedule_can_be_pickled():
    schedule = chunked("gemm-rs", 2, m=8, n=8, k=8)
    assert fusesim.predict(pickle.loads(pickle.dumps(schedule))) == fusesim.predict(schedule)


def test_boxes_count_from_their_own_corner():
    box = fusesim.Box("x", range(10, 20), range(4))
    assert str(box[2:5, -1:]) == "x[12:15, 3:4]"
    assert [part.shape[0] for part in box.split(4)] == [3, 3, 2, 2]
    for cut in (3, slice(0, 11), slice(0, 4, 2)):
        with pytest.raises(fusesim.Error):
            box[cut]
