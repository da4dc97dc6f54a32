"""Schedules of one's own."""

from __future__ import annotations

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


def plain(value: object) -> object:
    """Turns a box, or one of NumPy's integers, into a value of JSON."""
    return str(value) if isinstance(value, Box) else operator.index(value)  # type: ignore[arg-type]


class Stream:
    """One rank's queue of steps. They run in order, beside those of its other streams. A label names a step in
    findings and timelines."""

    def __init__(self, schedule: _core.Schedule, rank: int, number: int) -> None:
        self._schedule = schedule
        self.rank = rank
        self.number = number

    def _add(self, kind: str, label: str = "", **fields: object) -> None:
        step = {"do": kind, "stream": self.number, "label": label, **fields}
        self._schedule.add(self.rank, json.dumps(step, default=plain))

    def _blocks(self, boxes: Box | Sequence[Box]) -> list[Box]:
        return boxes.split(self._schedule.ranks) if isinstance(boxes, Box) else list(boxes)

    def gemm(self, input: Box | Sequence[Box], weight: Box, out: Box | Sequence[Box], *, label: str = "") -> None:
        """out = input x weight^T. Lists of inputs and outputs are multiplied in one kernel."""
        inputs, outs = ([boxes] if isinstance(boxes, Box) else boxes for boxes in (input, out))
        if len(inputs) != len(outs):
            raise Error(f"gemm: it has {len(inputs)} inputs and {len(outs)} outputs")
        self._add("gemm", label, products=[{"input": a, "weight": weight, "out": c} for a, c in zip(inputs, outs)])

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
        peer: int,
        target: Box,
        *,
        notify: str | None = None,
        accumulate: bool = False,
        sms: int = 0,
        label: str = "put",
    ) -> None:
        """Copies to a peer, by a copy engine or by so many SMs, and then raises the peer's flag `notify`.

        With `accumulate`, which needs SMs, it adds to the target atomically.
        """
        ends = {"from": self.rank, "to": peer}
        self._add("copy", label, **ends, source=source, target=target, notify=notify, accumulate=accumulate, sms=sms)

    def get(
        self, peer: int, source: Box, target: Box, *, notify: str | None = None, sms: int = 0, label: str = "get"
    ) -> None:
        """Copies from a peer, and then raises this rank's flag `notify`."""
        ends = {"from": peer, "to": self.rank}
        self._add("copy", label, **ends, source=source, target=target, notify=notify, sms=sms)

    def signal(self, peer: int, flag: str, *, label: str = "") -> None:
        """Raises a rank's flag by one. Every rank has every flag, at first 0."""
        self._add("signal", label, to=peer, flag=flag)

    def wait(self, flag: str, count: int = 1, *, label: str = "") -> None:
        """Holds this stream until the rank's own flag has reached `count`."""
        self._add("wait", label, flag=flag, count=count)

    def follow(self, other: Stream) -> None:
        """Holds this stream until another of the rank's has done all that it has been given so far."""
        if other.rank != self.rank:
            raise Error(f"follow: that stream is rank {other.rank}'s; between ranks, use signal and wait")
        self._add("follow", other=other.number)

    def barrier(self) -> None:
        """No rank passes until all have arrived. All ranks call barriers and collectives in the same order."""
        self._add("barrier")

    def all_gather(self, source: Box, targets: Box | Sequence[Box]) -> None:
        """`targets` has a box for each rank's source, or is one box that is split by rows."""
        self._add("all-gather", source=source, targets=self._blocks(targets))

    def reduce_scatter(self, sources: Box | Sequence[Box], target: Box) -> None:
        """`sources` has a box for each rank's target, or is one box that is split by rows."""
        self._add("reduce-scatter", sources=self._blocks(sources), target=target)

    def all_reduce(self, source: Box, target: Box) -> None:
        self._add("all-reduce", source=source, target=target)


class Schedule:
    """Your own schedule for a fused op, at one shape. `check`, `predict`, `run` and `view` take it in place of an op.

    The op gives the inputs and outputs, and what the outputs must hold. `shape` has its sizes and `ranks`, and maybe
    `dtype`, `out_dtype`, `quant` and `epsilon`.
    """

    def __init__(self, name: str, op: str, **shape: object) -> None:
        self._core = _core.Schedule(name, op, flag_texts(shape))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schedule:
        schedule = cls.__new__(cls)
        schedule._core = _core.Schedule.load(os.fsencode(path))
        return schedule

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

    def buffers(self, rank: int) -> dict[str, Box]:
        """All of each of a rank's buffers, by name: the op's, then the scratch ones."""
        shapes = self._core.buffers(rank)
        return {name: Box(name, range(rows), range(columns)) for name, (rows, columns, _) in shapes.items()}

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
