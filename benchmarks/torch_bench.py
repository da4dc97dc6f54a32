#!/usr/bin/env python3
"""Times what PyTorch drives (CUDA, ROCm, Ascend or the CPU), and writes a measurement table for fusesim.

  torchrun --nproc-per-node 8 torch_bench.py -o table.csv
  torchrun --nproc-per-node 8 -- torch_bench.py ag-gemm --m 8192 --n 57344 --k 8192 -o fused.csv

Without the `--`, torchrun may take --m and --n for abbreviations of its own flags.
"""

from __future__ import annotations

import argparse
import csv
import importlib
import importlib.util
import itertools
import os
import platform
import re
import signal
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")
Call = Callable[[], Any]
Row = dict[str, Any]

QUERY_COLUMNS = ["op", "ranks", "ranks_per_node", "dtype", "m", "n", "k", "bytes", "schedule", "chunks", "launch"]
ATTENTION_COLUMNS = ["batch", "heads", "kv_heads", "head_dim", "seq", "kv_seq", "causal"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
OLDEST_TORCH = "2.13"  # The first with all_gather_single and reduce_scatter_single.
BACKENDS = {"cuda": "nccl", "npu": "hccl", "cpu": "gloo"}
SUITES = ["gemm", "attention", "collectives"]
# (N, K) of square, wide and deep layers. A fit is judged on families that it has not seen, so it needs several.
FAMILIES = [(1024, 1024), (4096, 4096), (8192, 8192), (1280, 8192), (8192, 1024), (14336, 4096), (4096, 14336)]
# Rows between the powers of two show what a partly filled wave costs.
GEMM_ROWS = sorted([2**power for power in range(15)] + [96, 384, 768, 1536, 3072, 6144])


class FatalError(Exception):
    """Ends the run on every rank, with exit status 2."""


class SkipError(Exception):
    """Ends one measurement on every rank."""


class Cluster:
    """This rank's device, and the means to decide as all others do: a rank that branches alone hangs the rest."""

    def __init__(self, kind: str | None) -> None:
        if kind in (None, "npu") and importlib.util.find_spec("torch_npu"):
            importlib.import_module("torch_npu")  # Registers torch.npu and hccl.
        found = [name for name in ("npu", "cuda") if hasattr(torch, name) and getattr(torch, name).is_available()]
        self.kind = kind or [*found, "cpu"][0]
        if self.kind not in [*found, "cpu"]:
            raise FatalError(f"--device {kind}: this PyTorch sees no such device; try {[*found, 'cpu'][0]}")
        self.rank, self.ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.ranks > 1 and not {"LOCAL_RANK", "LOCAL_WORLD_SIZE"} <= os.environ.keys():
            raise FatalError("LOCAL_RANK or LOCAL_WORLD_SIZE is not set; start the ranks with torchrun")
        self.per_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.api: Any = None if self.kind == "cpu" else getattr(torch, self.kind)
        if not self.api:
            torch.set_num_threads(1)  # fusesim's `cpu` has a core a rank.
        elif self.per_node > self.api.device_count():
            raise FatalError(f"--nproc-per-node {self.per_node}: this node has {self.api.device_count()} devices")
        else:
            self.api.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        if self.ranks > 1:
            dist.init_process_group(BACKENDS[self.kind], timeout=timedelta(minutes=5))
        most, least = self.largest(self.per_node, -self.per_node)
        if most != -least:
            raise FatalError("--nproc-per-node differs between the nodes; give all the same")
        torch.manual_seed(self.rank)
        self.notes: list[str] = []
        self.interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "interrupted", True))

    def say(self, text: str) -> None:
        if self.rank == 0:
            print(text, file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        """Says what changes the meaning of rows, and keeps it for the table's first line."""
        if text not in self.notes:
            self.notes.append(text)
            self.say(f"note: {text}")

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over all ranks. It is also a barrier."""
        tensor = torch.tensor(values, dtype=torch.float32, device=self.kind)  # HCCL reduces no doubles.
        if self.ranks > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return list(tensor.tolist())

    def attempt(self, step: Callable[[], T]) -> T:
        """Runs `step` on every rank. If it fails on any, all raise SkipError with the same reason."""
        reason = b""
        try:
            result = step()
        except (RuntimeError, MemoryError, OSError, ImportError, AttributeError, ValueError) as error:
            reason = (str(error).strip() or type(error).__name__).splitlines()[0].encode()
        teller = int(self.largest(self.rank if reason else -1)[0])
        if teller < 0:
            return result
        letters = self.largest(*(reason if teller == self.rank else b"")[:200].ljust(200, b"\0"))
        raise SkipError(bytes(map(int, letters)).rstrip(b"\0").decode(errors="replace"))

    def seconds(self, call: Call, count: int = 1) -> float:
        if not self.api:
            began = time.perf_counter()
            repeat(call, count)
            return time.perf_counter() - began
        start, end = self.api.Event(enable_timing=True), self.api.Event(enable_timing=True)
        start.record()
        repeat(call, count)
        end.record()
        self.api.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def capture(self, call: Call, count: int) -> Call:
        graph = self.api.CUDAGraph() if self.kind == "cuda" else self.api.NPUGraph()
        stream = self.api.current_stream()
        try:
            with self.api.graph(graph):
                repeat(call, count)
        finally:
            self.api.set_stream(stream)  # A failed capture leaves its own stream current.
        replay: Call = graph.replay
        return replay

    def measure(self, call: Call | None, allowance: float, launch: str) -> float:
        """Seconds a call: the median over samples of the slowest rank. A rank without a call only keeps in step.

        `graph` replays many calls, `queued` launches them back to back, and `eager` launches one on an idle device.
        """
        run = call or (lambda: None)
        self.attempt(partial(self.seconds, run))  # Libraries load kernels and connect on the first call.
        once = max(self.largest(self.attempt(partial(self.seconds, run)))[0], 1e-6)
        calls = 1 if launch == "eager" else int(max(1, min(100, min(allowance / 12, 0.02) / once)))
        count = calls
        if launch == "graph":
            run, count = self.attempt(lambda: self.capture(call, calls) if call else run), 1

        def sample() -> float:
            if launch == "graph" or calls > 1:
                run()  # Lines the ranks up, and keeps the device busy while the host launches what is timed.
            return self.seconds(run, count) / calls if call else 0.0

        samples = int(max(3, min(51 if launch == "eager" else 9, allowance / (2 * calls * once))))
        return statistics.median(self.largest(*[self.attempt(sample) for _ in range(samples)]))

    def device_model(self) -> str:
        if self.api:
            return str(self.api.get_device_name(self.api.current_device()))
        cpuinfo = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
        return model[1] if model else platform.machine()


def repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()


class Table:
    """Rewritten beside the output after every row, so that a killed run leaves both its rows and the old table."""

    def __init__(self, cluster: Cluster, path: Path) -> None:
        path = path.resolve() if path.is_symlink() else path
        self.cluster, self.path = cluster, path
        self.draft = path.parent / f".{path.name}.{os.getpid()}.tmp"
        names = (path.parent / f"{path.name}.partial{number if number > 1 else ''}" for number in itertools.count(1))
        self.partial = next(name for name in names if not os.path.lexists(name))
        self.rows: list[Row] = []
        self.title = f"# fusesim-torch-bench version 1; torch {torch.__version__}; backend {BACKENDS[cluster.kind]}"
        self.title += f"; device {cluster.device_model()}"
        self.on_first_rank(self.probe)

    def on_first_rank(self, step: Call) -> None:
        try:
            self.cluster.attempt(lambda: step() if self.cluster.rank == 0 else None)
        except SkipError as error:
            raise FatalError(f"-o {self.path}: cannot write it: {error}") from None

    def probe(self) -> None:
        if self.path.exists() and not self.path.is_file():
            raise OSError("it is no regular file")
        if self.path.exists() and not (self.path.stat().st_mode & 0o222 and os.access(self.path, os.W_OK)):
            raise OSError("it is write-protected")
        self.draft.touch()
        self.draft.unlink()

    def write(self) -> None:
        attention = ATTENTION_COLUMNS if any(row["op"] == "attention" for row in self.rows) else []
        try:
            with self.draft.open("w", newline="", encoding="utf-8") as file:
                file.write("; ".join([self.title, *self.cluster.notes]) + "\n")
                writer = csv.DictWriter(file, [*QUERY_COLUMNS, *attention, "time_us", "serial_us"], lineterminator="\n")
                writer.writeheader()
                writer.writerows(self.rows)
            self.draft.replace(self.partial)
        finally:
            self.draft.unlink(missing_ok=True)

    def add(self, row: Row, **seconds: float) -> None:
        self.rows.append({**row, **{f"{name}_us": f"{value * 1e6:.2f}" for name, value in seconds.items()}})
        self.on_first_rank(self.write)

    def finish(self) -> Path:
        """Returns where the rows are. An interrupted run leaves a finished table alone."""
        if self.cluster.largest(self.cluster.interrupted)[0]:
            return self.partial
        self.on_first_rank(lambda: self.partial.replace(self.path))
        return self.path


def describe(row: Row) -> str:
    return " ".join(str(value) if key == "op" else f"{key}={value}" for key, value in row.items())


# The sweep: GEMMs, attention and collectives, each alone.


@dataclass
class Case:
    row: Row
    work: float  # Within a series, time grows at most in proportion to this.
    prepare: Callable[[], Call | None]  # Allocates and never communicates, so that one rank may fail in it.


def gemm_series(cluster: Cluster, dtype: str) -> Iterator[list[Case]]:
    like = {"dtype": DTYPES[dtype], "device": cluster.kind}

    def prepare(m: int, n: int, k: int) -> Call:
        x, weight, out = torch.randn(m, k, **like), torch.randn(n, k, **like), torch.empty(m, n, **like)
        # A model's weights come from memory, so calls take turns on more copies than a cache holds.
        copies = 1 + min(99, (768 if cluster.api else 32) * 2**20 // (n * k * weight.element_size()))
        weights = itertools.cycle([weight.clone().t() for _ in range(copies)])
        return lambda: torch.mm(x, next(weights), out=out)

    for n, k in FAMILIES if cluster.api else [(n // 8, k // 8) for n, k in FAMILIES]:
        row = {"op": "gemm", "dtype": dtype, "n": n, "k": k}
        yield [Case({**row, "m": m}, m, partial(prepare, m, n, k)) for m in GEMM_ROWS]


def attention_series(cluster: Cluster, dtype: str) -> Iterator[list[Case]]:
    like = {"dtype": DTYPES[dtype], "device": cluster.kind}
    attend = torch.nn.functional.scaled_dot_product_attention
    heads = 32 if cluster.api else 4
    kv_heads = heads // 4
    if cluster.kind == "cuda":
        # Where no fused kernel takes grouped heads, as in fp32 before 2.14, PyTorch would silently time unfused ones.
        torch.backends.cuda.enable_math_sdp(False)

    def prepare(batch: int, seq: int, kv_seq: int) -> Call:
        query = torch.randn(batch, heads, seq, 128, **like)
        key, value = torch.randn(2, batch, kv_heads, kv_seq, 128, **like)
        return partial(attend, query, key, value, is_causal=seq > 1, enable_gqa=True)

    def case(batch: int, seq: int, kv_seq: int) -> Case:
        sizes = dict(zip(ATTENTION_COLUMNS, (batch, heads, kv_heads, 128, seq, kv_seq, int(seq > 1))))
        return Case({"op": "attention", "dtype": dtype, **sizes}, seq * kv_seq, partial(prepare, batch, seq, kv_seq))

    lengths = [2**power for power in range(7, 15 if cluster.api else 12)]
    yield [case(1, length, length) for length in lengths]
    for batch in (1, 32 if cluster.api else 4):
        yield [case(batch, 1, length) for length in lengths]


def collective_series(cluster: Cluster, dtype: str, max_bytes: int) -> Iterator[list[Case]]:
    width = torch.finfo(DTYPES[dtype]).bits // 8

    def prepare(op: str, ranks: int, group: Any, size: int) -> Call | None:
        if cluster.rank >= ranks:
            return None
        # Zeros, because sums in place would overflow.
        zeros = partial(torch.zeros, dtype=DTYPES[dtype], device=cluster.kind)
        whole = zeros(size // width)
        if op == "all-reduce":
            return partial(dist.all_reduce, whole, group=group)
        if op == "all-to-all":
            return partial(dist.all_to_all_single, zeros(len(whole)), whole, group=group)
        if op == "all-gather":
            return partial(dist.all_gather_single, whole, zeros(len(whole) // ranks), group=group)
        return partial(dist.reduce_scatter_single, zeros(len(whole) // ranks), whole, group=group)

    inside = {2**power for power in range(1, cluster.per_node.bit_length())}
    for ranks in sorted((inside | {cluster.per_node, cluster.ranks}) - {1}, reverse=True):
        group = None if ranks == cluster.ranks else dist.new_group(list(range(ranks)), timedelta(minutes=5))
        grain = 16 * ranks  # Unaligned shards would take a slower path.
        wanted = [2**power for power in range(10, max_bytes.bit_length())] + [max_bytes]
        sizes = sorted({size // grain * grain for size in wanted} - {0})
        for op in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all"):
            row = {"op": op, "ranks": ranks, "ranks_per_node": min(ranks, cluster.per_node), "dtype": dtype}
            yield [Case({**row, "bytes": size}, size, partial(prepare, op, ranks, group, size)) for size in sizes]


def time_case(cluster: Cluster, case: Case, allowance: float, graphs: bool) -> float:
    call = cluster.attempt(case.prepare)
    no_graph = f"{case.row['op']} was timed without graphs"
    if not graphs or no_graph in cluster.notes:
        return cluster.measure(call, allowance, "queued")
    try:
        return cluster.measure(call, allowance, "graph")
    except SkipError as error:
        reason = str(error)
    seconds = cluster.measure(call, allowance, "queued")  # If this fails too, the graph was not at fault.
    cluster.say(f"no graph of {describe(case.row)}: {reason}")
    cluster.note(no_graph)
    return seconds


def sweep(cluster: Cluster, table: Table, args: argparse.Namespace) -> None:
    series = list(gemm_series(cluster, args.dtype)) if "gemm" in args.only else []
    series += attention_series(cluster, args.dtype) if "attention" in args.only else []
    series += collective_series(cluster, args.dtype, args.max_bytes) if "collectives" in args.only else []
    if "collectives" in args.only and cluster.ranks == 1:
        cluster.say("skipped collectives: they need two ranks or more; start them with torchrun")
    graphs = bool(cluster.api) and args.launch != "eager"
    if cluster.api and not graphs:
        cluster.note("timed without graphs")

    # Every third size of all series comes first, so that a run that is cut short still spans the range.
    order = sorted((i % 3, i / len(cases), s, i) for s, cases in enumerate(series) for i in range(len(cases)))
    measured: list[dict[int, float]] = [{} for _ in series]
    failed_at = [len(cases) for cases in series]
    began = time.monotonic()
    for done, (_, _, s, i) in enumerate(order):
        spent, interrupted = cluster.largest(time.monotonic() - began, cluster.interrupted)
        left, case = args.budget - spent, series[s][i]
        if interrupted or left <= 0:
            cluster.say("interrupted" if interrupted else "the budget is spent")
            break
        # A case takes some six calls at the least, and none may use up a tenth of the budget.
        guesses = [seconds * case.work / series[s][j].work for j, seconds in measured[s].items() if j < i]
        if i > failed_at[s] or 6 * min(guesses, default=0) > min(left, args.budget / 10):
            continue
        try:
            measured[s][i] = time_case(cluster, case, left / (len(order) - done), graphs)
        except SkipError as error:
            failed_at[s] = i
            cluster.say(f"skipped {describe(case.row)} and larger: {error}")
        else:
            table.add(case.row, time=measured[s][i])
            cluster.say(f"[{done + 1}/{len(order)}, {spent:.0f} s] {describe(case.row)}: {measured[s][i] * 1e6:.1f} us")
        if cluster.api:
            cluster.api.empty_cache()
    if missing := len(order) - len(table.rows):
        cluster.say(f"{missing} of {len(order)} cases were skipped, or did not fit --budget")


# Fused ops: each schedule returns its call, which returns this rank's output.


def split(size: int, parts: int) -> list[int]:
    """As fusesim splits: the first parts take one more."""
    return [size // parts + (part < size % parts) for part in range(parts)]


class Fused:
    def __init__(self, cluster: Cluster, args: argparse.Namespace) -> None:
        self.cluster, self.op, self.m, self.ranks = cluster, args.op, args.m, cluster.ranks
        gathers, like = self.op == "ag-gemm", {"dtype": DTYPES[args.dtype], "device": cluster.kind}
        self.n = split(args.n, self.ranks)[cluster.rank] if gathers else args.n
        self.k = args.k if gathers else split(args.k, self.ranks)[cluster.rank]
        self.x = torch.randn(self.m // self.ranks if gathers else self.m, self.k, **like)
        self.weight = torch.randn(self.n, self.k, **like).mul_(args.k**-0.5).t()  # Scaled, so that fp16 holds the sums.
        self.cut_rows = self.m if self.op == "gemm-ar" else self.m // self.ranks

    def buffer(self, rows: int, columns: int) -> Any:
        return self.x.new_full((rows, columns), float("nan"))  # So that a read that comes too soon shows.

    def chunk_order(self, chunks: int) -> Any:
        """All rows, as chunks hold them: part 0 of each rank's rows, then part 1 of each, and so on."""
        by_owner = torch.arange(self.m, device=self.x.device).view(self.ranks, -1)
        return torch.cat([part.flatten() for part in by_owner.split(split(self.cut_rows, chunks), dim=1)])

    def pipeline(self, chunks: int, overlap: bool) -> Call:
        """`chunked`, or with one chunk and no overlap, `serial`. With async_op, a collective has its own stream."""
        sizes = split(self.cut_rows, chunks)
        whole = sizes if self.op == "gemm-ar" else [size * self.ranks for size in sizes]
        product = self.buffer(self.m, self.n)
        products = product.split(whole)

        if self.op == "ag-gemm":
            shards, gathered = self.x.split(sizes), self.buffer(self.m, self.k).split(whole)

            def gather_and_multiply() -> Any:
                works = [dist.all_gather_single(gathered[0], shards[0], async_op=overlap)]
                for chunk in range(chunks):
                    # A collective waits for all that was launched before it, so the next goes ahead of this GEMM.
                    if chunk + 1 < chunks:
                        works.append(dist.all_gather_single(gathered[chunk + 1], shards[chunk + 1], async_op=overlap))
                    if overlap:
                        works[chunk].wait()
                    torch.mm(gathered[chunk], self.weight, out=products[chunk])
                return product

            return gather_and_multiply

        scatters = self.op == "gemm-rs"
        inputs = (self.x[self.chunk_order(chunks)] if scatters else self.x).split(whole)
        out = self.buffer(self.cut_rows, self.n) if scatters else product
        outs = out.split(sizes)

        def multiply_and_reduce() -> Any:
            works = []
            for rows, term, total in zip(inputs, products, outs):
                torch.mm(rows, self.weight, out=term)
                reduce = partial(dist.reduce_scatter_single, total) if scatters else dist.all_reduce
                works.append(reduce(term, async_op=overlap))
            if overlap:
                for work in works:
                    work.wait()
            return out

        return multiply_and_reduce

    def ring(self) -> Call:
        if self.op == "gemm-ar":
            raise ValueError("async-TP has no gemm-ar")
        if self.cluster.kind != "cuda" or self.ranks > self.cluster.per_node:
            raise ValueError("async-TP needs CUDA or ROCm devices on one node")
        importlib.import_module("torch.distributed._symmetric_memory")  # Registers torch.ops.symm_mem.
        group, ops = dist.group.WORLD.group_name, torch.ops.symm_mem
        if self.op == "ag-gemm":
            return lambda: ops.fused_all_gather_matmul(self.x, [self.weight], 0, group)[1][0]
        return lambda: ops.fused_matmul_reduce_scatter(self.x, self.weight, "sum", 0, group)

    def differs(self, out: Any, serial: Any, chunks: int | None) -> bool:
        expected = (serial[self.chunk_order(chunks)] if chunks and self.op == "ag-gemm" else serial).float()
        # Each rank's term is rounded, and schedules add them in different orders. NaN fails the comparison.
        tolerance = max(1e-4, 2 * torch.finfo(out.dtype).eps * self.ranks**0.5) * max(1, expected.abs().max().item())
        return not (out.float() - expected).abs().max().item() <= tolerance


def compare_schedules(cluster: Cluster, table: Table, args: argparse.Namespace) -> bool:
    """Returns whether all schedules that ran had the numbers of serial."""
    if cluster.ranks == 1:
        raise FatalError(f"{args.op} needs two ranks or more; start them with torchrun")
    if args.op != "gemm-ar" and args.m % cluster.ranks:
        raise FatalError(f"--m {args.m}: PyTorch needs equal shards; give a multiple of the {cluster.ranks} ranks")
    if getattr(args, sharded := "n" if args.op == "ag-gemm" else "k") < cluster.ranks:
        raise FatalError(f"--{sharded} is split over the ranks; give at least {cluster.ranks}")
    try:
        fused = cluster.attempt(lambda: Fused(cluster, args))
        serial = cluster.attempt(partial(fused.pipeline, 1, overlap=False))
        reference = cluster.attempt(serial)
        counts = sorted({min(count, fused.cut_rows) for count in args.chunks})
        launch, allowance = args.launch or "eager", min(2, args.budget / (len(counts) + 2))
        serial_time = cluster.measure(serial, allowance, launch)
    except SkipError as error:
        raise FatalError(f"serial cannot run with this shape, --dtype and --launch: {error}") from None

    query = {"op": args.op, "ranks": cluster.ranks, "ranks_per_node": cluster.per_node, "dtype": args.dtype}
    query |= {"m": args.m, "n": args.n, "k": args.k, "launch": launch}
    # Without serial_us, or its speed-up of 1 would count as a perfect prediction.
    table.add({**query, "schedule": "serial"}, time=serial_time)
    cluster.say(f"serial: {serial_time * 1e6:.1f} us")
    right = True
    for chunks in [*counts, None]:
        if cluster.largest(cluster.interrupted)[0]:
            cluster.say("interrupted")
            break
        schedule, name = ("chunked", f"chunked ({chunks})") if chunks else ("ring", "ring")
        try:
            call = cluster.attempt(partial(fused.pipeline, chunks, overlap=True) if chunks else fused.ring)
            wrong = cluster.attempt(partial(fused.differs, cluster.attempt(call), reference, chunks))
            if cluster.largest(wrong)[0]:
                cluster.say(f"error: the numbers of {name} differ from serial's, so it is not timed")
                right = False
                continue
            seconds = cluster.measure(call, allowance, launch)
        except SkipError as error:
            cluster.say(f"skipped {name}: {error}")
            continue
        table.add({**query, "schedule": schedule, "chunks": chunks}, time=seconds, serial=serial_time)
        cluster.say(f"{name}: {seconds * 1e6:.1f} us, a speed-up of {serial_time / seconds:.2f}")
    return right


def count(text: str, most: int = 2**31 - 1) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"'{text}' is no whole number from 1 to {most}")
    return int(text)


def chunk_counts(text: str) -> list[int]:
    return [count(word, 1024) for word in text.split(",")]


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?", text.lower())
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")) if match else 0
    if not 2**10 <= size <= 2**40:
        raise argparse.ArgumentTypeError(f"'{text}' is no size from 1KiB to 1024GiB, such as 64MiB or 1GB")
    return size


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("op", nargs="?", choices=["ag-gemm", "gemm-rs", "gemm-ar"], help="compare its schedules instead of sweeping")
    add("-o", "--output", type=Path, required=True, help="the table to write or replace")
    add("--device", choices=list(BACKENDS), help="default: an accelerator if there is one; ROCm is cuda")
    add("--dtype", choices=list(DTYPES), help="default: bf16, and on the CPU fp32")
    add("--budget", type=float, default=300, metavar="SECONDS", help="default: 300")
    add("--launch", choices=["graph", "eager"], help="default: graph for a sweep on an accelerator, otherwise eager")
    add("--only", type=lambda text: text.split(","), help=f"sweep only some of {','.join(SUITES)}")
    add("--max-bytes", type=byte_size, help="the sweep's largest collective (default: 1GiB, and on the CPU 16MiB)")
    for size in "mnk":
        add(f"--{size}", type=count, help=f"the op's {size.upper()}, over all ranks")
    add("--chunks", type=chunk_counts, help="for the op's schedule chunked: one count or several, as in 2,4,8 (4)")
    args = parser.parse_args(argv)

    for flag in ("only", "max_bytes") if args.op else ("m", "n", "k", "chunks"):
        if getattr(args, flag):
            parser.error(f"--{flag.replace('_', '-')} " + ("is only for a sweep" if args.op else "needs an op"))
    if args.op and not (args.m and args.n and args.k):
        parser.error(f"{args.op} needs --m, --n and --k")
    if not set(args.only or []) <= set(SUITES):
        parser.error(f"--only takes some of {','.join(SUITES)}")
    if not 0 < args.budget < float("inf"):
        parser.error("--budget takes a positive number of seconds")
    args.only, args.chunks = args.only or SUITES, args.chunks or [4]
    return args


def main(argv: list[str]) -> int:
    args = parse(argv)
    try:
        if torch.__version__ < f"{OLDEST_TORCH}.dev0":  # Vendors' containers ship pre-releases, such as 2.13.0a0.
            raise FatalError(f"this is PyTorch {torch.__version__}; the benchmark needs {OLDEST_TORCH} or later")
        cluster = Cluster(args.device)
        if args.launch == "graph" and not cluster.api:
            raise FatalError("--launch graph: the CPU has no graphs; leave the flag out")
        args.dtype = args.dtype or ("bf16" if cluster.api else "fp32")
        args.max_bytes = args.max_bytes or (2**30 if cluster.api else 2**24)
        table, right = Table(cluster, args.output), True
        if args.op:
            right = compare_schedules(cluster, table, args)
        else:
            sweep(cluster, table, args)
        if not table.rows:
            raise FatalError(f"nothing was measured, so {args.output} was not written")
        written = table.finish()
        cluster.say(f"wrote {len(table.rows)} rows to {written}")
        status = 0 if right else 1
    except FatalError as error:
        # Every rank says it, since some errors are one node's alone.
        sys.stderr.write(f"torch_bench.py: error: {error}\n")
        status = 2
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
