"""Runs benchmarks/torch_bench.py on the CPU with gloo, under the interpreter that runs these tests."""

import contextlib
import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "benchmarks" / "torch_bench.py"
FUSESIM = os.environ.get("FUSESIM", ROOT / "build" / "bin" / "fusesim")
sys.path.insert(0, str(SCRIPT.parent))

import torch_bench as bench  # noqa: E402

SHAPE = ["--m", "22", "--n", "33", "--k", "47", "--budget", "0.3"]


def filled(row):
    return {column for column, cell in row.items() if cell}


class WithTable(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.table = self.folder / "table.csv"

    def start(self, *args, ranks=2, per_node=None, patch=""):
        """Starts ranks as torchrun does, which would hide their exit status. `patch` runs on each, before main."""
        per_node = per_node or ranks
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        code = f"import os, sys, torch, torch_bench as bench\n{patch}\nsys.exit(bench.main(sys.argv[1:]))"
        processes = []
        for rank in range(ranks):
            env = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_RANK": rank % per_node, "LOCAL_WORLD_SIZE": per_node}
            env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1, "PYTHONPATH": SCRIPT.parent}
            with (self.folder / f"{rank}.log").open("w") as log:
                process = subprocess.Popen(
                    [sys.executable, "-c", code, "--device", "cpu", "-o", self.table, *args],
                    env=os.environ | {key: str(value) for key, value in env.items()},
                    stderr=log,
                )
            self.addCleanup(process.wait)
            self.addCleanup(process.kill)
            processes.append(process)
        return processes

    def finish(self, processes, status=0):
        """Returns what rank 0 said."""
        statuses = [process.wait(timeout=60) for process in processes]
        logs = [(self.folder / f"{rank}.log").read_text() for rank in range(len(processes))]
        self.assertEqual(statuses, [status] * len(processes), "\n".join(logs))
        return logs[0]

    def torchrun(self, *args):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--"]
        command = [*launcher, SCRIPT, *args, "--device", "cpu", "-o", self.table]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stderr

    def read(self):
        title, *lines = self.table.read_text().splitlines()
        return title, list(csv.DictReader(lines))

    def fusesim(self, *args):
        result = subprocess.run([FUSESIM, *args, "--json"], capture_output=True, text=True, timeout=60)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def assert_fusesim_reads(self, rows):
        self.assertEqual(self.fusesim("validate", self.table, "--system", "cpu")["tables"][0]["rows"], rows)
        system = self.folder / "system.json"
        self.assertTrue(self.fusesim("calibrate", self.table, "--base", "cpu", "-o", system)["models"])
        self.assertEqual(json.loads(system.read_text())["format"], "fusesim-system")


class Sweep(WithTable):
    def test_gemms_and_collectives_calibrate_a_system(self):
        self.torchrun("--only", "gemm,collectives", "--budget", "4", "--max-bytes", "64KiB")
        title, rows = self.read()
        self.assertRegex(title, r"^# fusesim-torch-bench version 1; torch \S+; backend gloo; device [^;]+$")
        self.assertEqual(
            ",".join(rows[0]), "op,ranks,ranks_per_node,dtype,m,n,k,bytes,schedule,chunks,launch,time_us,serial_us"
        )
        for row in rows:
            sizes = {"m", "n", "k"} if row["op"] == "gemm" else {"ranks", "ranks_per_node", "bytes"}
            self.assertEqual(filled(row), {"op", "dtype", "time_us"} | sizes)
        self.assertEqual(len({(row["n"], row["k"]) for row in rows if row["op"] == "gemm"}), len(bench.FAMILIES))
        ops = {row["op"] for row in rows}
        self.assertEqual(ops, {"gemm", "all-reduce", "all-gather", "reduce-scatter", "all-to-all"})
        self.assert_fusesim_reads(len(rows))

    def test_fusesim_reads_attention_rows(self):
        self.finish(self.start("--only", "gemm,attention", "--budget", "2", ranks=1))
        rows = self.read()[1]
        attention = [row for row in rows if row["op"] == "attention"]
        self.assertEqual({row["causal"] for row in attention}, {"0", "1"})
        for row in attention:
            self.assertEqual(filled(row), {"op", "dtype", "time_us", *bench.ATTENTION_COLUMNS})
            self.assertEqual((row["heads"], row["kv_heads"]), ("4", "1"))
        self.assert_fusesim_reads(len(rows))

    def test_two_nodes_time_the_world_and_one_node_with_nccl_tests_sizes(self):
        # 2,000 bytes are rounded down to whole 16-byte pieces for each rank: 1,984 for both 2 and 4 ranks.
        spy = """
gather = torch.distributed.all_gather_single
def spy(out, shard, **options):
    print("gathered", 4 * out.numel(), "from", 4 * shard.numel(), file=sys.stderr)
    return gather(out, shard, **options)
torch.distributed.all_gather_single = spy"""
        args = ["--only", "collectives", "--max-bytes", "2kB"]
        log = self.finish(self.start(*args, ranks=4, per_node=2, patch=spy))
        rows = [row for row in self.read()[1] if row["op"] == "all-gather"]
        self.assertCountEqual(
            [(row["ranks"], row["ranks_per_node"], row["bytes"]) for row in rows],
            [("4", "2", "1024"), ("4", "2", "1984"), ("2", "2", "1024"), ("2", "2", "1984")],
        )
        self.assertIn("gathered 1984 from 496", log)
        self.assertIn("gathered 1984 from 992", log)

    def test_all_ranks_skip_what_one_has_no_memory_for(self):
        short_of_memory = """
zeros = torch.zeros
def scarce(size, **options):
    if os.environ["RANK"] == "1" and size * 4 > 2048:
        raise RuntimeError("out of memory")
    return zeros(size, **options)
torch.zeros = scarce"""
        log = self.finish(self.start("--only", "collectives", "--max-bytes", "8KiB", patch=short_of_memory))
        self.assertEqual({row["bytes"] for row in self.read()[1]}, {"1024", "2048"})
        self.assertIn("bytes=4096 and larger: out of memory", log)

    def test_a_signal_to_one_rank_stops_all_and_keeps_the_rows(self):
        finished = self.table
        finished.write_text("finished")
        processes = self.start("--only", "gemm", "--budget", "600")
        self.table = finished.with_name("table.csv.partial")
        deadline = time.monotonic() + 60
        while not self.table.exists() and time.monotonic() < deadline and processes[0].poll() is None:
            time.sleep(0.02)
        processes[1].send_signal(signal.SIGINT)
        self.assertIn("interrupted", self.finish(processes))
        self.assertIn(len(self.read()[1]), range(1, len(bench.FAMILIES) * len(bench.GEMM_ROWS)))
        self.assertEqual(list(self.folder.glob("*.tmp")), [])
        self.assertEqual(finished.read_text(), "finished")


class Fused(WithTable):
    def assert_schedules(self, op, chunks, log):
        serial, *chunked = rows = self.read()[1]
        query = {"op": op, "ranks": "2", "ranks_per_node": "2", "m": "22", "n": "33", "k": "47", "launch": "eager"}
        for row in rows:
            self.assertEqual({column: row[column] for column in query}, query)
        self.assertEqual((serial["schedule"], serial["serial_us"]), ("serial", ""))
        self.assertEqual(
            [(row["schedule"], row["chunks"], row["serial_us"]) for row in chunked],
            [("chunked", count, serial["time_us"]) for count in chunks],
        )
        self.assertIn("skipped ring: async-TP", log)
        self.assert_fusesim_reads(len(rows))

    def test_ag_gemm_under_torchrun(self):
        self.assert_schedules("ag-gemm", ["4"], self.torchrun("ag-gemm", *SHAPE))

    def test_gemm_rs_has_no_more_chunks_than_a_rank_has_rows(self):
        log = self.finish(self.start("gemm-rs", *SHAPE, "--chunks", "3,64"))
        self.assert_schedules("gemm-rs", ["3", "11"], log)

    def test_gemm_ar_cuts_all_rows(self):
        log = self.finish(self.start("gemm-ar", *SHAPE, "--chunks", "3,64"))
        self.assert_schedules("gemm-ar", ["3", "22"], log)

    def test_wrong_numbers_on_one_rank_fail_and_get_no_row(self):
        reversed_rows = """
if os.environ["RANK"] == "1":
    bench.Fused.chunk_order = lambda self, chunks: torch.arange(self.m).flip(0)"""
        log = self.finish(self.start("ag-gemm", *SHAPE, patch=reversed_rows), status=1)
        self.assertIn("the numbers of chunked (4) differ", log)
        self.assertEqual([row["schedule"] for row in self.read()[1]], ["serial"])


class Accelerator(unittest.TestCase):
    """A stand-in for torch.cuda with a clock of its own: a kernel takes 1 ms, and launching one outside a graph 2."""

    def setUp(self):
        self.now, self.capturing, self.can_capture = 0.0, None, True
        with mock.patch("signal.signal"):
            self.cluster = bench.Cluster("cpu")
        self.cluster.api = mock.Mock(Event=self.event, graph=self.graph, NPUGraph=SimpleNamespace)
        self.case = bench.Case({"op": "gemm"}, 1, lambda: self.kernel)

    def kernel(self):
        if self.capturing is None:
            self.now += 3
        elif self.can_capture:
            self.capturing.kernels += 1
        else:
            raise RuntimeError("not capturable")

    def event(self, enable_timing):
        event = SimpleNamespace(record=lambda: setattr(event, "at", self.now))
        event.elapsed_time = lambda end: end.at - event.at
        return event

    @contextlib.contextmanager
    def graph(self, graph):
        graph.kernels, graph.replay = 0, lambda: setattr(self, "now", self.now + graph.kernels)
        self.capturing = graph
        try:
            yield
        finally:
            self.capturing = None

    def test_a_graph_gives_the_time_of_one_kernel_without_its_launch(self):
        self.assertAlmostEqual(bench.time_case(self.cluster, self.case, 1, graphs=True), 0.001)
        self.assertEqual(self.cluster.notes, [])

    def test_a_failed_capture_falls_back_and_is_declared(self):
        self.can_capture = False
        with contextlib.redirect_stderr(io.StringIO()) as log:
            self.assertAlmostEqual(bench.time_case(self.cluster, self.case, 1, graphs=True), 0.003)
        self.assertIn("not capturable", log.getvalue())
        self.assertEqual(self.cluster.notes, ["gemm was timed without graphs"])


class BadInput(WithTable):
    def test_one_process_refuses_with_status_2_and_keeps_the_old_table(self):
        self.table.write_text("old")
        for args, message in [
            (["--only", "gemms"], "--only takes some of"),
            (["--max-bytes", "lots"], "--max-bytes: 'lots' is no size"),
            (["--budget", "nan"], "--budget takes a positive"),
            (["--m", "4"], "--m needs an op"),
            (["ag-gemm", "--m", "4"], "needs --m, --n and --k"),
            (["ag-gemm", *SHAPE, "--chunks", "0"], "--chunks: '0' is no whole number"),
            (["ag-gemm", *SHAPE, "--only", "gemm"], "--only is only for a sweep"),
            (["ag-gemm", *SHAPE], "needs two ranks"),
            (["--launch", "graph"], "the CPU has no graphs"),
            (["--only", "collectives"], "nothing was measured"),
            (["-o", str(self.folder / "missing" / "table.csv")], "cannot write it"),
            (["-o", str(self.folder)], "no regular file"),
        ]:
            with self.subTest(args), mock.patch("signal.signal"), contextlib.redirect_stderr(io.StringIO()) as log:
                with self.assertRaises(SystemExit) as stop:
                    sys.exit(bench.main(["--device", "cpu", "-o", str(self.table), *args]))
                self.assertEqual(stop.exception.code, 2)
                self.assertIn(message, log.getvalue())
                self.assertEqual(self.table.read_text(), "old")

    def test_an_old_pytorch_is_refused_but_not_a_pre_release_of_the_oldest(self):
        for version, status, message in [("2.9.1+cu128", 2, "needs 2.13 or later"), ("2.13.0a0+1a2b3c", 0, "wrote")]:
            with self.subTest(version):
                patch = f"torch.__version__ = torch.torch_version.TorchVersion('{version}')"
                processes = self.start("--only", "gemm", "--budget", "0.3", ranks=1, patch=patch)
                self.assertIn(message, self.finish(processes, status))

    def test_all_ranks_refuse_uneven_shards(self):
        log = self.finish(self.start("gemm-rs", "--m", "7", "--n", "8", "--k", "8"), status=2)
        self.assertIn("--m 7: PyTorch needs equal shards", log)

    def test_all_ranks_stop_if_the_first_cannot_write(self):
        self.table = self.folder / "missing" / "table.csv"
        self.assertIn("cannot write it", self.finish(self.start(), status=2))
