"""Schedules of one's own."""

from __future__ import annotations

import itertools
import json
import operator
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import _core
from ._errors import Error
from ._flags import flag_texts


@dataclass(frozen=True)
class Box:
    """Rows and columns of a buffer. `box[0:128]` and `box[:, 0:64]` count from the box's own corner."""

    buffer: str
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Box:
        cuts = key if isinstance(key, tuple) else (key, slice(None))
        if len(cuts) != 2 or not all(isinstance(cut, slice) and cut.step in (None, 1) for cut in cuts):
            raise Error(f"{self}: a box is cut by one or two slices without a step, as in box[0:128, :]")
        for cut, size in zip(cuts, self.shape):
            if any(end is not None and abs(end) > size for end in (cut.start, cut.stop)):
                raise Error(f"{self}: {cut.start or 0}:{'' if cut.stop is None else cut.stop} lies outside its {size}")
        return replace(self, rows=self.rows[cuts[0]], columns=self.columns[cuts[1]])

    def split(self, count: int) -> list[Box]:
        """Cuts the rows as ops shard them: the first parts take the remainder."""
        if count < 1:
            raise Error(f"{self}: it cannot be split into {count} parts")
        each, remainder = divmod(len(self.rows), count)
        edges = [part * each + min(part, remainder) for part in range(count + 1)]
        return [self[begin:end] for begin, end in zip(edges, edges[1:])]

    def __str__(self) -> str:
        return f"{self.buffer}[{self.rows.start}:{self.rows.stop}, {self.columns.start}:{self.columns.stop}]"


@dataclass(frozen=True)
class Portion:
    """The parts `first` to `end` - 1 of so many near-equal `parts`."""

    first: int = 0
    end: int = 1
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.first}:{self.end}/{self.parts}"


def portions(sizes: int | Sequence[int]) -> list[Portion]:
    """Cuts an MoE layer's tokens or experts into so many equal portions, or in a ratio such as [1, 2, 1]."""
    counts = list(sizes) if isinstance(sizes, Sequence) else [1] * sizes
    if not counts or min(counts) < 1:
        raise Error(f"portions: {sizes} is no count above 0, and no list of them")
    ends = list(itertools.accumulate(counts))
    return [Portion(end - count, end, ends[-1]) for count, end in zip(counts, ends)]


ALL = Portion()
EVERYONE = -1


def plain(value: object) -> object:
    """Turns a box, a portion, a range of ranks, or one of NumPy's integers, into a value of JSON."""
    if isinstance(value, range):
        return f"{value.start}:{value.stop}:{value.step}"
    return str(value) if isinstance(value, (Box, Portion)) else operator.index(value)  # type: ignore[arg-type]


def products(input: Box | Sequence[Box], weight: Box, out: Box | Sequence[Box]) -> list[dict[str, Box]]:
    inputs, outs = ([boxes] if isinstance(boxes, Box) else boxes for boxes in (input, out))
    if len(inputs) != len(outs):
        raise Error(f"gemm: it has {len(inputs)} inputs and {len(outs)} outputs")
    return [{"input": a, "weight": weight, "out": c} for a, c in zip(inputs, outs)]


def addressed(key: str, peer: int | range) -> dict[str, object]:
    if isinstance(peer, range):
        return {key: EVERYONE, "group": peer}
    if peer < 0:
        raise Error(f"there is no rank {peer}; for several ranks, give a range")
    return {key: peer}


class Stream:
    """One rank's queue of steps. They run in order, beside those of its other streams. A label names a step in
    findings and timelines."""

    def __init__(self, schedule: _core.Schedule, rank: int, number: int, in_kernel: bool = False) -> None:
        self._schedule = schedule
        self.rank = rank
        self.number = number
        self._in_kernel = in_kernel

    @property
    def in_kernel(self) -> Stream:
        """The same stream, for steps that a running kernel does. They need no launch, and its copies no copy engine."""
        return Stream(self._schedule, self.rank, self.number, in_kernel=True)

    def _add(self, kind: str, label: str = "", **fields: object) -> None:
        step = {"do": kind, "stream": self.number, "label": label, "in-kernel": self._in_kernel, **fields}
        self._schedule.add(self.rank, json.dumps({k: v for k, v in step.items() if v is not None}, default=plain))

    def _blocks(self, boxes: Box | Sequence[Box], group: range | None) -> list[Box]:
        count = self._schedule.ranks if group is None else len(group)
        return boxes.split(count) if isinstance(boxes, Box) else list(boxes)

    def gemm(self, input: Box | Sequence[Box], weight: Box, out: Box | Sequence[Box], *, label: str = "") -> None:
        """out = input x weight^T, by the library. Lists of inputs and outputs are multiplied in one kernel."""
        self._add("gemm", label, products=products(input, weight, out))

    def tiles(
        self,
        input: Box | Sequence[Box],
        weight: Box,
        out: Box | Sequence[Box],
        *,
        tile: tuple[int, int] | None = None,
        spare_sms: int = 0,
        label: str = "",
    ) -> None:
        """The same in a persistent kernel, which leaves `spare_sms` to copies. `in_kernel.tiles` goes on with it."""
        kernel = {"tile": tile and "x".join(map(str, tile)), "spare-sms": spare_sms}
        self._add("tiles", label, products=products(input, weight, out), **kernel)

    def sum(self, terms: Sequence[Box], out: Box, *, label: str = "") -> None:
        """Adds the terms into `out`. With one term that is a copy, and with none it clears."""
        self._add("sum", label, terms=[terms] if isinstance(terms, Box) else list(terms), out=out)

    def norm(self, input: Box, residual: Box, weight: Box, residual_out: Box, out: Box, *, label: str = "") -> None:
        """residual_out = input + residual, and out is its RMS norm times the weight."""
        self._add("norm", label, input=input, residual=residual, weight=weight, residual_out=residual_out, out=out)

    def quantise(self, input: Box, out: Box, scales: Box, *, label: str = "") -> None:
        """Quantises each row of the input, and writes one scale a row."""
        self._add("quantise", label, input=input, out=out, scales=scales)

    def put(
        self,
        source: Box,
        peer: int | range,
        target: Box,
        *,
        notify: str | None = None,
        accumulate: bool = False,
        plus: Sequence[Box] = (),
        sms: int = 0,
        label: str = "put",
    ) -> None:
        """Copies to a peer, by a copy engine or by so many SMs, and then raises the peer's flag `notify`.

        A range of ranks, this one among them, makes it a multicast. It adds the boxes in `plus` on the way, and with
        `accumulate` adds to the target atomically. A copy engine can do neither.
        """
        ends = {"from": self.rank, **addressed("to", peer), "source": source, "target": target}
        self._add("copy", label, **ends, notify=notify, accumulate=accumulate, plus=list(plus), sms=sms)

    def get(
        self,
        peer: int | range,
        source: Box,
        target: Box,
        *,
        notify: str | None = None,
        plus: Sequence[Box] = (),
        sms: int = 0,
        label: str = "get",
    ) -> None:
        """Copies from a peer, or the sum over a range of ranks, and then raises this rank's flag `notify`."""
        ends = {**addressed("from", peer), "to": self.rank, "source": source, "target": target}
        self._add("copy", label, **ends, notify=notify, plus=list(plus), sms=sms)

    def signal(self, peer: int | range, flag: str, *, label: str = "") -> None:
        """Raises the flag of a rank, or of a range of them, by one. Every rank has every flag, at first 0."""
        self._add("signal", label, **addressed("to", peer), flag=flag)

    def wait(self, flag: str, count: int = 1, *, label: str = "") -> None:
        """Holds this stream until the rank's own flag has reached `count`."""
        self._add("wait", label, flag=flag, count=count)

    def follow(self, other: Stream) -> None:
        """Holds this stream until another of the rank's has done all that it has been given so far."""
        if other.rank != self.rank:
            raise Error(f"follow: that stream is rank {other.rank}'s; between ranks, use signal and wait")
        self._add("follow", other=other.number)

    def reset_flags(self) -> None:
        """The small kernel that zeroes the flags before each call. It only takes time."""
        self._add("reset-flags")

    def barrier(self, group: range | None = None) -> None:
        """No rank of the group passes until all have arrived. All ranks call barriers and collectives in one order."""
        self._add("barrier", group=group)

    def all_gather(
        self,
        source: Box,
        targets: Box | Sequence[Box],
        *,
        group: range | None = None,
        algorithm: str = "",
        sms: int = 0,
    ) -> None:
        """`targets` has a box for each rank's source, or is one box that is split by rows."""
        blocks = self._blocks(targets, group)
        self._add("all-gather", source=source, targets=blocks, group=group, algorithm=algorithm, sms=sms)

    def reduce_scatter(
        self,
        sources: Box | Sequence[Box],
        target: Box,
        *,
        group: range | None = None,
        algorithm: str = "",
        sms: int = 0,
    ) -> None:
        """`sources` has a box for each rank's target, or is one box that is split by rows."""
        blocks = self._blocks(sources, group)
        self._add("reduce-scatter", sources=blocks, target=target, group=group, algorithm=algorithm, sms=sms)

    def all_reduce(
        self, source: Box, target: Box, *, group: range | None = None, algorithm: str = "", sms: int = 0
    ) -> None:
        self._add("all-reduce", source=source, target=target, group=group, algorithm=algorithm, sms=sms)

    def dispatch(self, tokens: Portion = ALL, experts: Portion = ALL, *, sms: int = 0) -> None:
        """Sends those tokens to those of each rank's experts, and holds the stream until this rank's have arrived."""
        self._add("dispatch", tokens=tokens, experts=experts, sms=sms)

    def experts(self, tokens: Portion = ALL, experts: Portion = ALL) -> None:
        """Runs the experts on what that dispatch brought. It is a step of stream 0."""
        self._add("experts", tokens=tokens, experts=experts)

    def combine(self, tokens: Portion = ALL, experts: Portion = ALL, *, sms: int = 0) -> None:
        """Sends the results back, and does not wait for the other ranks'."""
        self._add("combine", tokens=tokens, experts=experts, sms=sms)

    def collect(self, tokens: Portion = ALL) -> None:
        """Waits for all results of those tokens, and sums them by their gates."""
        self._add("collect", tokens=tokens)

    def shared_experts(self) -> None:
        """Runs the shared experts, if there are any, on stream 0. Without this step they come last."""
        self._add("shared-experts")

    def attend(self, owners: int | Sequence[int]) -> None:
        """Attends to the keys of one rank or several, in one kernel on stream 0, and merges that into the result."""
        self._add("attend", owners=list(owners) if isinstance(owners, Sequence) else [owners])


class Schedule:
    """Your own schedule for a fused op, at one shape. `check`, `predict`, `run` and `view` take it in place of an op.

    The op gives the inputs and outputs, and what the outputs must hold. `shape` has its sizes and `ranks`, and maybe
    `dtype`, `out_dtype`, `quant` and `epsilon`.
    """

    def __init__(self, name: str, op: str, **shape: object) -> None:
        self._core = _core.Schedule(name, op, flag_texts(shape))

    @classmethod
    def _around(cls, core: _core.Schedule) -> Schedule:
        schedule = cls.__new__(cls)
        schedule._core = core
        return schedule

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schedule:
        return cls._around(_core.Schedule.load(os.fsencode(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the schedule as a file that the command line takes in place of an op."""
        self._core.save(os.fsencode(path))

    def __getstate__(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "schedule.json"))
            return Path(folder, "schedule.json").read_bytes()

    def __setstate__(self, text: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "schedule.json").write_bytes(text)
            self._core = self.load(Path(folder, "schedule.json"))._core

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def ranks(self) -> int:
        return self._core.ranks

    @property
    def ranks_per_node(self) -> int:
        """The ranks that share a scale-up domain. In a function, they are those of the system that is asked for."""
        return self._core.ranks_per_node

    @property
    def nodes(self) -> int:
        return -(-self.ranks // self.ranks_per_node)

    @property
    def sms(self) -> int:
        return self._core.sms

    def size(self, name: str) -> int:
        """One of the op's sizes, such as "m"."""
        return self._core.size(name.replace("_", "-"))

    def node_of(self, rank: int) -> range:
        first = rank - rank % self.ranks_per_node
        return range(first, min(first + self.ranks_per_node, self.ranks))

    def twins_of(self, rank: int) -> range:
        """The ranks that have this one's place in each node."""
        return range(rank % self.ranks_per_node, self.ranks, self.ranks_per_node)

    def buffers(self, rank: int) -> dict[str, Box]:
        """All of each of a rank's buffers, by name: the op's, then the scratch ones."""
        shapes = self._core.buffers(rank)
        return {name: Box(name, range(rows), range(columns)) for name, (rows, columns, _) in shapes.items()}

    def keys_of(self, owner: int) -> Box:
        """For `attention`: where the keys and values of `owner` must land on any other rank."""
        buffers = self.buffers(owner)
        if "landed" not in buffers:
            raise Error(f"keys_of: {self._core.op} has no keys")
        return buffers["landed"].split(self.ranks)[owner][: buffers["keys"].shape[0]]

    def scratch(self, name: str, rows: int, columns: int, dtype: str | None = None) -> Box:
        """Adds a buffer to every rank. Its dtype is by default that of the op's results."""
        self._core.scratch(name, rows, columns, dtype or "")
        return self.buffers(0)[name]

    def stream(self, rank: int, number: int = 0) -> Stream:
        """A rank has the streams 0 to 7."""
        return Stream(self._core, rank, number)

    def __repr__(self) -> str:
        shapes = self._core.buffers(0).items()
        listed = ", ".join(f"{name} {rows}x{columns} {dtype}" for name, (rows, columns, dtype) in shapes)
        return f"<Schedule {self.name} of {self._core.op} on {self.ranks} ranks: {listed}>"
