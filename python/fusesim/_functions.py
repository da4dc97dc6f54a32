"""Schedules as functions of a shape."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from . import _core
from ._errors import Declined, Error
from ._flags import flag_name, flag_text
from ._schedule import Schedule

# The process has one table of functions by name, so the calls that fill it take turns.
TURN = threading.RLock()


class ScheduleFunction:
    """A function that writes a schedule for any shape of its op. `fusesim.schedule` makes one."""

    def __init__(self, write: Callable[..., object], op: str, knobs: Mapping[str, object], name: str | None) -> None:
        functools.update_wrapper(self, write)
        self._write = write
        self.name = flag_name(name or getattr(write, "__name__", "").lstrip("_")).lower()
        self.op = op
        self.knobs = {
            knob: list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            for knob, values in knobs.items()
        }
        self._by_text = {
            flag_name(knob).lower(): (knob, {flag_text("", value): value for value in values})
            for knob, values in self.knobs.items()
        }
        _core.require_function(self._described())

    def __call__(self, schedule: Schedule, **knobs: object) -> Schedule:
        """Fills a schedule of yours, so that one function can build on another. A knob left out takes its default."""
        self._write(schedule, **{**{knob: values[0] for knob, values in self.knobs.items()}, **knobs})
        return schedule

    def __str__(self) -> str:
        """So a function stands for its name in `schedule` and `fusions`."""
        return self.name

    def __repr__(self) -> str:
        return f"<ScheduleFunction {self.name} of {self.op}{''.join(f', {k}={v}' for k, v in self.knobs.items())}>"

    def _fill(self, core: _core.Schedule, texts: dict[str, str], shape: str) -> str | None:
        """Returns the reason if the function declines."""
        knobs = {}
        for name, text in texts.items():
            knob, values = self._by_text[name]
            knobs[knob] = values[text] if text in values else int(text)
        try:
            self(Schedule._around(core), **knobs)
        except Declined as reason:
            return str(reason) or "it gives no reason"
        except Exception as error:
            # Python prints notes below the traceback since 3.11.
            error.__dict__.setdefault("__notes__", []).append(f"fusesim called {self.name} for {shape}")
            raise
        return None

    def _described(self) -> _core.Function:
        return self.name, self.op, [(name, list(values)) for name, (_, values) in self._by_text.items()], self._fill


def schedule(
    op: str, /, *, name: str | None = None, **knobs: object
) -> Callable[[Callable[..., object]], ScheduleFunction]:
    """Makes a function a schedule of `op`, which the commands take in place of the op, or as `own`.

        @fusesim.schedule("gemm-rs", chunks=[1, 2, 4])
        def two_level(schedule, chunks): ...

    The function fills an empty Schedule, or raises Declined. Each keyword is a knob with its values: the first is the
    default, and `tune` tries them all. The schedule's name is by default the function's, with - for _.
    """
    if not isinstance(op, str):
        raise Error('name the op, as in @fusesim.schedule("gemm-rs")')
    return lambda write: ScheduleFunction(write, op, knobs, name)


def answer_with(
    functions: Sequence[ScheduleFunction],
    command: str,
    operands: list[bytes],
    flags: dict[bytes, bytes],
    lists_written: bool = False,
) -> tuple[bytes, list[_core.Schedule]]:
    """A command's answer, and if asked the schedules that the functions wrote for it. Nothing is kept for the next
    command, since a function may read variables that have changed by then."""
    with TURN:
        return _core.answer_with(command, operands, flags, [each._described() for each in functions], lists_written)
