"""A function for each command. They hold no logic: all that they know of flags, they learn from the commands."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Union

from . import _core, _progress
from ._errors import CheckFailed, Error, ResultWarning
from ._flags import flag_text, flag_texts
from ._functions import ScheduleFunction, answer_with
from ._result import Result
from ._schedule import Schedule

File = Union[str, "os.PathLike[str]"]
Files = Union[File, Iterable[File]]
Answer = Callable[[str, list[bytes], dict[bytes, bytes]], bytes]

PROGRAMS = Path(_core.__file__).resolve().parent / "bin"
_core.look_for_programs_in(os.fsencode(PROGRAMS))


def in_other_process(command: str, operands: list[bytes], flags: dict[bytes, bytes]) -> bytes:
    """Answers a command that brings MPI, CUDA or a window with it."""
    words = [b"--%b=%b" % flag for flag in flags.items()]
    # A name must not be taken for a flag.
    words += [b"./" + name if name.startswith(b"-") else name for name in operands]
    done = subprocess.Popen([PROGRAMS / "fusesim", command, "--json", *words], stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    try:
        printed, said = done.communicate()
    finally:
        done.kill()
        done.wait()
    if printed and done.returncode in (0, 1):
        return printed
    message = said.decode(errors="replace").strip().removeprefix("fusesim: ")
    raise (CheckFailed if done.returncode == 1 else Error)(message or f"it ended with status {done.returncode}")


def saved(schedules: Iterable[Schedule], folder: str) -> list[str]:
    paths: list[str] = []
    for each in schedules:
        paths.append(os.path.join(folder, f"{each.name}{f'.{len(paths)}' if paths else ''}.json"))
        each.save(paths[-1])
    return paths


def knowing(functions: Sequence[ScheduleFunction], answer: Answer, folder: str) -> Answer:
    """Another process cannot call a function, so it gets files of the shapes that a first pass in this one needed."""

    def through_files(command: str, operands: list[bytes], flags: dict[bytes, bytes]) -> bytes:
        query = {name: text for name, text in flags.items() if _core.is_query_flag(name)}
        first_pass = "check" if command == "run" else "predict"
        report, written = answer_with(functions, first_pass, operands, query, lists_written=True)
        for failed in (each for each in json.loads(report)["schedules"] if each.get("findings")):
            shape = os.fsdecode(b" ".join([*operands, *(b"--%b %b" % flag for flag in query.items())]))
            first = "{kind}: {message}".format(**failed["findings"][0])
            raise CheckFailed(f"{shape}: {failed['name']} fails its check. The first finding is: {first}")
        names = [function.name.encode() for function in functions]
        own = [item for item in flags[b"own"].split(b",") if item not in names]
        own += map(os.fsencode, saved(map(Schedule._around, written), folder))
        rest = {name: text for name, text in flags.items() if name not in (b"own", b"knob")}
        return answer(command, operands, {**rest, b"own": b",".join(own)} if own else rest)

    return through_files if answer is in_other_process else lambda *request: answer_with(functions, *request)[0]


def own_in(flags: Mapping[str, object]) -> list[object]:
    own = flags.get("own")
    return [] if own is None else list(own) if isinstance(own, (list, tuple)) else [own]


def keep_result(interrupt: KeyboardInterrupt, table: str) -> None:
    """Ctrl-C must still end the caller's own loop, so the best result so far travels with the exception."""
    if text := vars(interrupt).pop("document", None):
        vars(interrupt)["result"] = Result(json.loads(text), table)
        interrupt.args = ("its `result` is the best so far; at a prompt, that is sys.last_value.result",)


def call(
    command: str,
    operands: Files | Schedule | ScheduleFunction,
    flags: Mapping[str, object],
    table: str,
    answer: Answer = _core.answer,
) -> Result:
    own = own_in(flags)
    if isinstance(operands, ScheduleFunction):
        # A sweep has rows for all schedules, and the other commands are about one.
        flags = {"schedule": None if command == "sweep" else operands.name, **flags}
        own, operands = [operands, *(each for each in own if each is not operands)], operands.op
    functions = [each for each in own if isinstance(each, ScheduleFunction)]
    if any(callable(each) and not isinstance(each, ScheduleFunction) for each in (operands, *own)):
        raise Error('a function needs its op: put @fusesim.schedule("gemm-rs"), or the like, above it')
    schedules = [each for each in (operands, *own) if isinstance(each, Schedule)]
    with tempfile.TemporaryDirectory() if schedules or functions else nullcontext("") as folder:
        paths = saved(schedules, folder)
        if isinstance(operands, Schedule):
            operands = paths.pop(0)
        files = [each for each in own if not isinstance(each, (Schedule, ScheduleFunction))]
        listed = [*(function.name for function in functions), *files, *paths]
        if functions:
            answer = knowing(functions, answer, tempfile.mkdtemp(dir=folder))
        try:
            document = document_of(command, operands, {**flags, "own": listed or None}, answer)
        except KeyboardInterrupt as interrupt:
            keep_result(interrupt, table)
            raise
        finally:
            _progress.show()
    for warning in document.get("warnings", []):
        warnings.warn(warning, ResultWarning, stacklevel=3)
    return Result(document, "cases" if "cases" in document else table)


def document_of(command: str, operands: Files, flags: Mapping[str, object], answer: Answer) -> Any:
    texts = flag_texts(flags)
    if "help" in texts or "json" in texts:
        raise Error(f"help and json are for the command line; see help(fusesim.{command})")
    encoded = {os.fsencode(name): os.fsencode(text) for name, text in texts.items()}
    names = [flag_text("", name) for name in ([operands] if isinstance(operands, (str, os.PathLike)) else operands)]
    return json.loads(answer(command, [os.fsencode(name) for name in names], encoded))


def predict(op: File | Schedule | ScheduleFunction, /, **flags: object) -> Result:
    """Simulates an op's schedules and compares them with serial. A row for each schedule.

    predict("ag-gemm", system="h100-sxm", ranks=8, m=8192, n=57344, k=8192, set={"link.bandwidth": "2x"})

    With a `profile`, a row for each part of the model's step, predicted and profiled.

    predict("model", config="llama-3.1-8b", tp=2, batch=1, seq=2048, profile="rank0.json.gz", write_system="mine.json")
    """
    return call("predict", op, flags, "profile.parts" if flags.get("profile") else "schedules")


def sweep(op: File | ScheduleFunction, /, **flags: object) -> Result:
    """Predicts over lists of any flag or key, or over a study file. A row for each point and schedule.

    sweep("gemm-rs", m=[1024, 4096], n=8192, k=28672, set={"link.bandwidth": ["1x", "2x"]}, report="study.html")

    With `least`, each point's rows are at the value that meets the goal, which `least_value` holds.

    sweep("gemm-rs", m=8192, n=8192, k=28672, ranks=[2, 4, 8], least="link.bandwidth", goal={"exposed": "5%"})
    """
    return call("sweep", op, flags, "rows")


def tune(op: str | ScheduleFunction, /, **flags: object) -> Result:
    """Searches schedules and their knobs, or a model's layout. A row for each of the best."""
    return call("tune", op, flags, "leaders")


def shard(op: File, /, **flags: object) -> Result:
    """Places a sharded matrix op, or a chain file of them, and times its collectives. A row for each op.

    shard("mm", mesh=(2, 4), shapes=[(8192, 4096), (4096, 16384)], placements=["S0S0", "RS1"], backward=True)
    """
    return call("shard", op, flags, "ops", in_other_process if flags.get("run") else _core.answer)


def check(op: File | Schedule | ScheduleFunction, /, **flags: object) -> Result:
    """Proves schedules free of races and deadlocks, and their output complete. `ok` says whether all are."""
    return call("check", op, flags, "schedules")


def run(op: File | Schedule | ScheduleFunction, /, **flags: object) -> Result:
    """Executes schedules on real ranks, and times them. `ok` says whether all numbers are right."""
    if isinstance(op, ScheduleFunction):
        flags.setdefault("ranks", 2)
    return call("run", op, flags, "schedules", in_other_process)


def view(what: Files | Schedule | ScheduleFunction, /, **flags: object) -> Result:
    """Opens a window onto traces or a prediction until it is closed, or writes `screenshot="x.png"`."""
    return call("view", what, flags, "", in_other_process)


def calibrate(files: Files, /, *, base: File | None = None, output: File, **flags: object) -> Result:
    """Fits the system file `output` to logs, tables and traces, or folders of them. A row for each file."""
    return call("calibrate", files, {"base": base, "output": output, **flags}, "files")


def validate(files: Files, /, **flags: object) -> Result:
    """Compares predictions with measurements. A row for each file."""
    return call("validate", files, flags, "tables")


def trace(files: Files, /, **flags: object) -> Result:
    """Says how much of a profile's communication is exposed, and why. A row for each rank."""
    return call("trace", files, flags, "ranks")


def replay(files: Files, /, **flags: object) -> Result:
    """Replays a profile or a Chakra trace under what-ifs. A row for each further change, by its gain."""
    return call("replay", files, flags, "gains")


def systems(name: File | None = None, /, **flags: object) -> Result:
    """A row for each system; or with a name, for each of its figures."""
    document = call("systems", [] if name is None else name, flags, "").document
    figures = [system.pop("figures") for system in document["systems"]]
    if name is None:
        return Result(document, "systems")
    rows = [{"key": key, **figure} for key, figure in figures[0].items()]
    return Result({**document.pop("systems")[0], "figures": rows}, "figures")


def ops(name: str | None = None, /) -> Result:
    """A row for each op, or for the one that is named, with its flags and schedules."""
    return call("ops", [] if name is None else name, {}, "ops")
