import gc
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy
import pandas
import pytest
from conftest import shell

import fusesim

CUBE = {"system": "ideal", "ranks": 4, "m": 10_000, "n": 10_000, "k": 10_000}


def printed_by(command):
    return json.loads(shell(f"fusesim {command} --json").stdout)


def test_predicts_hand_derived_times():
    # The GEMM takes 5000 us, and each of three shards of 50 MB takes 1000 us at 50 GB/s.
    assert fusesim.predict("ag-gemm", **CUBE).serial_us == pytest.approx(8000)
    assert fusesim.predict("ag-gemm", **CUBE, set={"link.bandwidth": "2x"})["serial_us"] == pytest.approx(6500)


def test_answers_as_the_command_line_does():
    sizes = {"m": 2048, "n": 4096, "k": 4096}
    flags = "--m 2048 --n 4096 --k 4096"
    pairs = [
        (
            fusesim.predict(
                "gemm-rs", **sizes, tile=(128, 128), wave_groups=(1, 2), explain=True, trace=Path("t.json")
            ),
            f"predict gemm-rs {flags} --tile 128x128 --wave-groups 1+2 --explain",
        ),
        (
            fusesim.predict("gemm-rs", **sizes, measured={"gemm": "20us", "comm": "70us"}, explain=False, dtype=None),
            f"predict gemm-rs {flags} --measured gemm=20us,comm=70us",
        ),
        (
            fusesim.sweep("gemm-rs", **sizes, ranks=numpy.array([2, 4]), set={"link.bandwidth": ["1x", "2x"]}),
            f"sweep gemm-rs {flags} --ranks 2,4 --set link.bandwidth=1x,2x",
        ),
        (fusesim.tune("gemm-rs", **sizes, schedule="chunked"), f"tune gemm-rs {flags} --schedule chunked"),
        (
            fusesim.shard("mm", mesh=[2, 2], shapes=[(12, 8), [8, 16]], placements=["S0R", "RS1"], backward=True),
            "shard mm --mesh 2x2 --shapes 12x8 8x16 --placements S0R RS1 --backward",
        ),
        (fusesim.trace([Path("t.json")], window=("0us", "50us")), "trace t.json --window 0us:50us"),
        (
            fusesim.replay("t.json", from_="h100-sxm", system="b200-sxm"),
            "replay t.json --from h100-sxm --system b200-sxm",
        ),
        (
            fusesim.calibrate("examples/logs", base="h100-sxm", output="mine.json"),
            "calibrate examples/logs --base h100-sxm -o mine.json",
        ),
        (fusesim.validate("examples/logs", system="mine.json"), "validate examples/logs --system mine.json"),
        (fusesim.check("gemm-rs", **sizes), f"check gemm-rs {flags}"),
        (fusesim.ops(), "ops"),
    ]
    for result, command in pairs:
        assert result.document == printed_by(command), command
        assert len(pandas.DataFrame(result)) == len(result.to_pandas()) > 0, command
        assert pickle.loads(pickle.dumps(result)) == result


def test_a_sweep_is_a_frame_of_numbers():
    frame = pandas.DataFrame(fusesim.sweep("all-gather", system="ideal", ranks=2, bytes=range(10**6, 4 * 10**6, 10**6)))
    # Half of the bytes move, at 50 GB/s.
    assert frame.set_index("bytes").time_us.to_dict() == {1_000_000: 10, 2_000_000: 20, 3_000_000: 30}


def test_swept_values_are_numbers():
    flags = {"system": "ideal", "ranks": numpy.array([2.0, 4.0]), "set": {}}
    frame = fusesim.sweep("all-gather", **flags, bytes=["1KiB", "1MB"]).to_pandas()
    assert list(frame.ranks) == [2, 2, 4, 4]
    assert list(frame.bytes_value) == [1024, 1e6, 1024, 1e6]


def test_validate_says_whether_latency_or_rate_is_off():
    # The model takes 1 us for 50 kB. These take 3 us more.
    rows = "".join(f"send-recv,ideal,{50_000 * time},{time + 3}\n" for time in (1, 10, 100))
    Path("t.csv").write_text(f"op,system,bytes,time_us\n{rows}")
    assert fusesim.validate("t.csv").tables[0]["measured_over_predicted"] == pytest.approx({"short": 4, "long": 1.03})


def test_a_log_is_read_past_the_zeros_of_a_crash():
    log = Path("examples/logs/all_reduce_8.log")
    whole = fusesim.validate(log, system="h100-sxm")
    log.write_bytes(log.read_bytes() + bytes(4096))
    assert fusesim.validate(log, system="h100-sxm") == whole


def test_a_sweep_of_steps_gives_throughput_and_memory():
    flags = {"config": "llama-3.1-8b", "tp": 2, "phase": "decode", "batch": 16, "seq": 512, "schedule": "serial"}
    [row] = fusesim.sweep("model", **flags)
    # 16 tokens a step, on two devices.
    assert row["tokens_per_s_per_device"] == pytest.approx(8e6 / row["time_us"], rel=1e-5)
    assert row["memory_bytes"] == fusesim.predict("model", **flags).memory_bytes["total"]


def test_a_profile_gives_a_row_for_each_part_and_a_system():
    flags = {"config": "llama-3.1-8b", "tp": 2, "phase": "decode", "batch": 32, "seq": 2048, "engine": "sglang"}
    result = fusesim.predict("model", **flags, profile="examples/profile.json", write_system="mine.json")
    parts = pandas.DataFrame(result).set_index("part")
    assert parts.profiled_us["attention"] == 32 * 76
    assert parts.profiled_us.sum() == pytest.approx(result.profile["profiled_us"])
    again = fusesim.predict("model", **flags, profile="examples/profile.json", system="mine.json").to_pandas()
    assert again.set_index("part").ratio["attention"] == pytest.approx(1, abs=1e-3)


def test_holds_any_number_of_systems_on_any_number_of_threads():
    names = [system["name"] for system in fusesim.systems()]

    def time_on(name):
        return fusesim.predict("all-reduce", system=name, ranks=16, bytes="8MiB").time_us

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(time_on, names * 2))
    assert together == [time_on(name) for name in names] * 2
    assert len(set(together)) > 5


def test_leaves_the_garbage_collector_on(monkeypatch):
    seen = []
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda text: seen.append(gc.isenabled()) or loads(text))
    fusesim.predict("all-reduce", bytes=1)
    assert seen == [True]


def test_a_switch_that_is_false_is_left_out():
    assert "explanation" in fusesim.predict("all-reduce", bytes=1, explain=True)
    assert "explanation" not in fusesim.predict("all-reduce", bytes=1, explain=False)


def test_reads_a_changed_system_again():
    for rate, time_us in (("50GB/s", 20), ("100GB/s", 10)):
        Path("s.json").write_text(
            json.dumps({"format": "fusesim-system", "version": 1, "base": "ideal", "link": {"bandwidth": rate}})
        )
        assert fusesim.predict("send-recv", system="s.json", bytes=10**6).time_us == pytest.approx(time_us)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fusesim.predict("ag-gem"), "Did you mean ag-gemm"),
        (lambda: fusesim.predict("all-reduce", byts=1), "Did you mean --bytes"),
        (lambda: fusesim.predict("all-reduce", bytes=-1), "negative"),
        (lambda: fusesim.predict("all-reduce", bytes=1, set={"link.bandwidth": 0}), "link.bandwidth"),
        (lambda: fusesim.predict("all-reduce", bytes=1, help=True), "for the command line"),
        (lambda: fusesim.sweep("all-reduce", bytes=[]), "it is empty"),
        (lambda: fusesim.trace("--absent\udcff.json"), "cannot be read"),
        (lambda: fusesim.trace([]), "FILE is required"),
        (lambda: fusesim.predict(["gemm", "all-reduce"], bytes=1), "'all-reduce' is one operand too many"),
        (lambda: fusesim.predict("all-reduce", bytes=1, explain="perhaps"), "--explain"),
        (lambda: fusesim.trace("profile.json", m=1), "--m"),
        (lambda: fusesim.calibrate("logs", base="ideal", output=None), "--output is required"),
        (lambda: fusesim.run("gemm", m=0, n=1, k=1), "--m"),
    ],
)
def test_bad_input_is_an_exception(call, message):
    with pytest.raises(fusesim.Error, match=message):
        call()


def test_warns_as_python_does():
    with pytest.warns(fusesim.ResultWarning, match="has no effect") as caught:
        fusesim.predict("all-reduce", bytes="1MiB", set="network.latency=1us")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "work",
    [
        'predict("ag-gemm", ranks=500, m=64000, n=64000, k=8192)',
        'sweep("ag-gemm", ranks=500, m="64000:640000:500", n=64000, k=8192)',
    ],
)
def test_ctrl_c_interrupts_and_all_goes_on(work):
    program = f"""
import fusesim, os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    fusesim.{work}
except KeyboardInterrupt:
    print(fusesim.predict("send-recv", system="ideal", bytes=10**6).time_us)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "20.0\n", done.stderr


@pytest.mark.parametrize(
    "program",
    [
        # The engine is renewed for more ranks, and must then await its child.
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        'assert "error" not in str(fusesim.sweep("all-reduce", ranks=[2, 64], bytes=64, no_fold=True).rows)',
        # Python exits slowly, while a call is under way.
        'flags = {"ranks": 500, "m": 64000, "n": 64000, "k": 8192}\n'
        'threading.Thread(target=fusesim.predict, args=["ag-gemm"], kwargs=flags, daemon=True).start()\n'
        'slow = type("Slow", (), {"__del__": lambda self, sleep=time.sleep: sleep(0.3)})()\n'
        "time.sleep(0.2)",
    ],
)
def test_lives_in_an_unusual_host(program):
    done = subprocess.run([sys.executable, "-c", f"import fusesim, signal, threading, time\n{program}"], timeout=120)
    assert done.returncode == 0


def test_ships_its_types_and_version():
    folder = Path(fusesim.__file__).parent
    assert (folder / "py.typed").exists()
    stub = (folder / "_core.pyi").read_text()
    for name in [*dir(fusesim._core), *dir(fusesim._core.Schedule)]:
        assert name.startswith("_") or name in stub
    assert fusesim.__version__ == metadata.version("fusesim") == shell("fusesim --version").stdout.split()[1]
