"""Python's values as the text of flags."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from numbers import Integral

from ._errors import Error

# The separator of each flag whose one value is a sequence. For any other flag, a sequence is a list of values.
JOINERS = {"tile": "x", "mesh": "x", "shape": "x", "valid": "x", "shapes": "x", "size": "x", "shared-weight": "x"}
JOINERS |= {"wave-groups": "+", "straggler": ":", "group-limit": "/", "window": ":", "part": "/"}


def flag_name(keyword: str) -> str:
    """A keyword of Python, such as `from`, is written with a _ at its end."""
    return keyword.rstrip("_").replace("_", "-")


def flag_text(name: str, value: object) -> str:
    if getattr(value, "ndim", None) == 0 and not isinstance(value, type):
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.path.expanduser(os.fsdecode(value))
    if isinstance(value, Mapping):
        between = {"set": " ", "fusions": "+"}.get(name, ",")
        return between.join(f"{key}={flag_text('', each)}" for key, each in value.items())
    if not isinstance(value, Iterable):
        return str(value)
    items = list(value)
    is_one_value = isinstance(value, tuple) or (
        JOINERS.get(name) == "x" and all(isinstance(item, Integral) for item in items)
    )
    if name in JOINERS and is_one_value and not any(isinstance(item, (tuple, list)) for item in items):
        return JOINERS[name].join(map(str, items)) or "scalar"
    return (" " if name in ("set", "shapes", "placements") else ",").join(flag_text(name, item) for item in items)


def flag_texts(keywords: Mapping[str, object]) -> dict[str, str]:
    """None leaves a flag out, as does an empty dictionary."""
    given = {
        key: value
        for key, value in keywords.items()
        if not (value is None or (isinstance(value, Mapping) and not value))
    }
    texts = {flag_name(key): flag_text(flag_name(key), value) for key, value in given.items()}
    for name, text in texts.items():
        if not text or "\0" in text:
            raise Error(f"--{name}: {'it is empty' if not text else 'it holds a null character'}")
    return texts
