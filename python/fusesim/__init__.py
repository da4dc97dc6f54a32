"""Predicts what overlapping communication with computation gains.

Each function is the command of its name, and takes that command's flags as keywords, with _ for -:

    >>> import fusesim
    >>> fusesim.predict("ag-gemm", ranks=8, m=8192, n=57344, k=8192).schedule
    'ring'

`fusesim.ops("ag-gemm")` lists an op's flags and schedules, and `fusesim.systems("h100-sxm")` the keys of `set`.
"""

from ._commands import calibrate, check, ops, predict, replay, run, shard, sweep, systems, trace, tune, validate, view
from ._core import version as __version__
from ._errors import CheckFailed, Declined, Error, ResultWarning
from ._functions import ScheduleFunction, schedule
from ._result import Result
from ._schedule import Box, Portion, Schedule, Stream, portions

__all__ = [
    "Box",
    "CheckFailed",
    "Declined",
    "Error",
    "Portion",
    "Result",
    "ResultWarning",
    "Schedule",
    "ScheduleFunction",
    "Stream",
    "__version__",
    "calibrate",
    "check",
    "ops",
    "portions",
    "predict",
    "replay",
    "run",
    "schedule",
    "shard",
    "sweep",
    "systems",
    "trace",
    "tune",
    "validate",
    "view",
]
