"""A command's JSON document, with its main list as a table."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas

MOST_ROWS_SHOWN = 20
HEADLINE = ("op", "system", "schedule", "ok", "time_us", "speedup", "points", "output")
LEFT_TO_TABLES = ("slowest_rank", "simulated_ranks", "speedup_low", "speedup_high")


def flattened(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {prefix + key: value for key, value in row.items()} if prefix else dict(row)
    for key in [key for key, value in flat.items() if type(value) is dict]:
        inner = flat.pop(key)
        if key in ("knobs", "flags"):
            inner = {name: int(text) if str(text).isdecimal() else text for name, text in inner.items()}
        if inner:
            flat.update(flattened(inner, f"{key}."))
    return flat


def cell_text(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class Result:
    """What `--json` prints. Its keys are attributes and items: `result.time_us`, `result["time_us"]`.

    Iterating gives the rows of its main table, so `pandas.DataFrame(result)` works.
    """

    def __init__(self, document: dict[str, Any], table: str) -> None:
        self.document = document
        self._table = table

    def _main_list(self) -> Any:
        outer, _, key = self._table.rpartition(".")
        return (self.document[outer] if outer else self.document).get(key, [])

    def __getitem__(self, key: str) -> Any:
        return self.document[key]

    def __contains__(self, key: object) -> bool:
        return key in self.document

    def __getattr__(self, key: str) -> Any:
        # During unpickling, the result has no document yet.
        document = self.__dict__.get("document", {})
        if key not in document:
            raise AttributeError(f"this result has no '{key}'; it has {', '.join(document)}")
        return document[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.document]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.table())

    def __len__(self) -> int:
        return len(self._main_list())

    def __bool__(self) -> bool:
        """False only for a check or a run that failed."""
        return bool(self.document.get("ok", True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.document == other.document

    def table(self, key: str | None = None) -> list[dict[str, Any]]:
        """The main list, or that under `key`, as flat rows: a nested key becomes "knobs.chunks"."""
        rows = self.document[key] if key else self._main_list()
        rows = rows if isinstance(rows, list) else [rows]
        return [flattened(row if isinstance(row, dict) else {key or self._table: row}) for row in rows]

    def to_pandas(self, key: str | None = None) -> pandas.DataFrame:
        """Returns `table(key)` as a data frame."""
        import pandas

        return pandas.DataFrame(self.table(key))

    def _summary(self) -> tuple[list[list[str]], list[str]]:
        """The head of the table, and the lines that go with it."""
        every = self._main_list()
        rows = [flattened(row) for row in every[:MOST_ROWS_SHOWN]]
        columns = list({key: None for row in rows for key, value in row.items() if not isinstance(value, list)})
        columns = [key for key in columns if key not in LEFT_TO_TABLES]
        cells = [[cell_text(key) for key in columns], *([cell_text(row.get(key)) for key in columns] for row in rows)]
        lines = [f"... and {len(every) - len(rows)} more rows"] if len(every) > len(rows) else []
        lines.append(", ".join(f"{key} {cell_text(self[key])}" for key in HEADLINE if key in self))
        lines += [f"{each['kind']}: {each['message']}" for row in rows for each in row.get("findings", [])]
        lines += [self.document.get("least", {}).get("text", ""), self.document.get("advice", "")]
        lines.append(self.document.get("profile", {}).get("summary", ""))
        return cells if rows else [], [cell_text(line) for line in lines if line]

    def __repr__(self) -> str:
        cells, lines = self._summary()
        widths = [max(map(len, column)) for column in zip(*cells)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(table + lines)

    def _repr_html_(self) -> str:
        cells, lines = self._summary()
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row, tag in zip(cells, ["th"] + ["td"] * len(cells))
        )
        return f"<table>{rows}</table>" + "".join(f"<p>{html.escape(line)}</p>" for line in lines)
