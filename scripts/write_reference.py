#!/usr/bin/env python3
"""Writes the manual's reference pages from the help of build/bin/fusesim, or of $FUSESIM.

Usage: scripts/write_reference.py [FOLDER]    (default docs/reference)
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- scripts/write_reference.py writes this page from the program's help. Change the help, and run it. -->"
HELP_COLUMN = 30  # CLI11 starts each description here, on the next line if the label is longer.


class Entry(NamedTuple):
    """One line of help, such as `--m ROWS` and its meaning."""

    label: str
    meaning: str

    @property
    def flag(self) -> str:
        return self.label.split()[0].split(",")[-1]


def fusesim(*words: str) -> str:
    program = os.environ.get("FUSESIM", str(ROOT / "build/bin/fusesim"))
    return subprocess.run([program, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def section(text: str, title: str) -> str:
    """The indented lines under a title of a help text, if it has that title."""
    found = re.search(rf"^{title}:\n((?:  .*\n?)+)", text, flags=re.M)
    return found[1] if found else ""


def command_entries(lines: str) -> list[Entry]:
    entries = []
    for line, below in re.findall(rf"^(  \S.*)\n?( {{{HELP_COLUMN}}}.*)?", lines, flags=re.M):
        label, meaning = (line, below) if below else (line[:HELP_COLUMN], line[HELP_COLUMN:])
        entries.append(Entry(label.strip(), meaning.strip()))
    return entries


def op_entries(name: str) -> list[Entry]:
    lines = section(fusesim("ops", name), "Flags").splitlines()
    return [Entry(*re.split(r" {2,}", line.strip(), maxsplit=1)) for line in lines]


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def prose(text: str) -> str:
    """Sets the flags in a help text as code, and leaves alone what is code already."""
    return re.sub(r"`[^`]*`|(--[a-z][a-z-]*)", lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def entry_table(heading: str, entries: Iterable[Entry]) -> str:
    rows = []
    for label, meaning in entries:
        required = " (required)" if label.endswith(" REQUIRED") else ""
        rows.append((f"`{label.removesuffix(' REQUIRED')}`{required}", prose(meaning)))
    return table((heading, "Meaning"), rows)


def command_section(name: str, op_flags: set[Entry]) -> list[str]:
    text = fusesim(name, "--help")
    summary, usage = text.splitlines()[:2]
    parts = [f"## {name}", f"{summary}.", f"`{usage.removeprefix('Usage: ')}`"]
    flags = [entry for entry in command_entries(section(text, "Options")) if entry.flag != "--help"]
    # A command that takes an op repeats more than a hundred flags, which the page of ops sorts by op.
    if len(op_flags.intersection(flags)) > len(op_flags) / 2:
        parts.append("It also takes [the op's flags](ops.md).")
        flags = [entry for entry in flags if entry not in op_flags]
    parts.append(entry_table("Argument or flag", command_entries(section(text, "Positionals")) + flags))
    examples = [f"- `{line.strip()}`" for line in section(text, "Examples?").splitlines()]
    return [*parts, "Examples:", "\n".join(examples)]


def commands_page(ops: list[dict[str, Any]]) -> list[str]:
    commands = command_entries(section(fusesim("--help"), "Subcommands"))
    names = {f"--{flag}" for op in ops for flag in op["flags"]}
    predict_flags = command_entries(section(fusesim("predict", "--help"), "Options"))
    op_flags = {entry for entry in predict_flags if entry.flag in names}
    parts = [
        "# Commands",
        "`fusesim COMMAND --help` prints the same, and `fusesim --version` the release.\n"
        "[Formats and limits](../formats.md) has the exit status and the JSON output.",
        table(("Command", "What it does"), [(f"[`{name}`](#{name})", summary) for name, summary in commands]),
    ]
    for name, _ in commands:
        parts += command_section(name, op_flags)
    return parts


def op_section(op: dict[str, Any], flags: list[Entry], common: list[Entry]) -> list[str]:
    schedules = [
        (f"`{row['name']}`", prose(row["summary"]), row["shipped_by"], code(f"--{knob}" for knob in row["knobs"]))
        for row in op["schedules"]
    ]
    return [
        f"## {op['name']}",
        f"Example: `fusesim predict {op['name']} {op['example']}`",
        table(("Schedule", "How it runs", "As in", "Knobs"), schedules),
        entry_table("Flag", [entry for entry in flags if entry not in common]),
        f"[Common flags](#common-flags): {code(entry.flag for entry in flags if entry in common)}.",
    ]


def ops_page(ops: list[dict[str, Any]]) -> list[str]:
    flags = {op["name"]: op_entries(op["name"]) for op in ops}
    takers = Counter(entry for entries in flags.values() for entry in entries)
    common = [entry for entry, count in takers.items() if count > len(ops) / 2]
    parts = [
        "# Ops, schedules and flags",
        "`fusesim ops NAME` prints the same for one op. M, N and K are global sizes, and W is the number of ranks.\n"
        "[Ops and schedules](../ops.md) explains the schedules and how to read a prediction.",
        table(("Op", "What it is"), [(f"[`{op['name']}`](#{op['name']})", prose(op["summary"])) for op in ops]),
        "## Common flags",
        "Most ops take these. Each op's section names the ones that it takes.",
        entry_table("Flag", common),
    ]
    for op in ops:
        parts += op_section(op, flags[op["name"]], common)
    return parts


def kind_of_value(values: list[str]) -> str:
    """Describes a key's value by those that the built-in systems give it."""
    for value in values:
        if number := re.fullmatch(r"-?[\d.]+(?:e[-+]?\d+)?(.*)", value):
            return f"`{number[1]}`" if number[1] else "number"
    return code(["yes", "no"] if values[0] in ("yes", "no") else sorted(set(values)))


def pattern_of(keys: list[str]) -> tuple[str, tuple[str, ...]]:
    """Writes keys that share a meaning as one, such as `gemm.*.startup`, and gives what the star stands for."""
    if len(keys) == 1:
        return keys[0], ()
    columns = list(zip(*(key.split(".") for key in keys)))
    varying = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    first, end = varying[0], varying[-1] + 1
    parts = keys[0].split(".")
    return ".".join([*parts[:first], "*", *parts[end:]]), tuple(".".join(key.split(".")[first:end]) for key in keys)


def keys_page(systems: list[dict[str, Any]]) -> list[str]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, figure in systems[0]["figures"].items():
        groups[key.split(".")[0]][figure["help"]].append(key)
    parts = [
        "# Keys of a system",
        "`--set KEY=VALUE` changes one for a command, and a [system file](../formats.md#system-files) sets them.\n"
        "A number may have [another unit](../systems.md#what-ifs), or be a factor, as in `link.bandwidth=2x`.\n"
        "Where the value is a word, the table lists those that built-in systems use.\n"
        "`fusesim systems NAME` prints each key's value on one system, and where that value comes from.",
    ]
    for group, keys_by_meaning in groups.items():
        rows: dict[tuple[str, ...], list[Sequence[str]]] = defaultdict(list)
        for meaning, keys in keys_by_meaning.items():
            pattern, variants = pattern_of(keys)
            values = [system["figures"][keys[0]]["value"] for system in systems]
            rows[variants].append((f"`{pattern}`", kind_of_value(values), prose(meaning)))
        parts.append(f"## {group}")
        for variants in sorted(rows, key=bool):
            parts += [f"`*` is one of {code(variants)}."] if variants else []
            parts.append(table(("Key", "Unit or value", "Meaning"), rows[variants]))
    return parts


def main(folder: Path) -> None:
    ops = json.loads(fusesim("ops", "--json"))["ops"]
    systems = json.loads(fusesim("systems", "--json"))["systems"]
    folder.mkdir(parents=True, exist_ok=True)
    for name, parts in (("commands", commands_page(ops)), ("ops", ops_page(ops)), ("keys", keys_page(systems))):
        (folder / f"{name}.md").write_text("\n\n".join([NOTICE, *parts]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs/reference")
