"""Runs the commands and programs of the manual, page by page."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# Blocks marked `bash` build, install, or need a cluster. These run the same commands, where need be at CPU sizes.
RUN_ELSEWHERE = {
    "scripts/demo": ".ci/run",
    "scripts/test": ".ci/run",
    "scripts/setup": "scripts/build",
    "scripts/build": "scripts/test-install",
    "cmake": "scripts/test-install",
    "pip": "scripts/test-install",
    "python3": "scripts/test-install",
    "build-kernels/bin/fusesim-bench": "scripts/test-install",
    "torchrun": "tests/benchmarks/test_torch_bench.py",
    "fusesim": "tests/benchmarks/test_torch_bench.py",
}


def page_name(page):
    return str(page.relative_to(ROOT).with_suffix(""))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_commands_work(page, monkeypatch, capsys):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(name, "1")
    names, printed = {"__name__": "__main__"}, ""
    for language, text in blocks(page):
        assert language in ("sh", "bash", "python", "text", "csv", "cmake", "json", "cpp")
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            printed = capsys.readouterr().out
        if language == "json":
            json.loads(text)
        # A here-document is one command.
        for line in re.findall(r".*<<EOF\n(?:.*\n)*?EOF|.+", text):
            if language == "sh":
                done = shell(line)
                assert done.returncode == (1 if line.endswith("# fails") else 0), f"{line}\n{done.stderr}"
                printed = done.stdout
            elif language == "bash" and not line.startswith("export "):
                word = line.split()[0]
                assert Path(word).name in (ROOT / RUN_ELSEWHERE[word]).read_text()
            elif language == "text":
                # Output that a page shows is that of what it ran last, though maybe broken into other lines.
                assert "".join(line.split()) in "".join(printed.split())


def test_the_example_architecture_is_the_real_one_and_short():
    shown = next(text for language, text in blocks(ROOT / "docs/architecture.md") if language == "cpp")
    assert shown == (ROOT / "models/llm/families/gemma3.cpp").read_text()
    assert len(shown.splitlines()) < 60


def test_the_example_kind_of_kernel_and_its_op_compile(tmp_path):
    _, kind, op = (text for language, text in blocks(ROOT / "docs/architecture.md") if language == "cpp")
    for folder in ("base", "models"):
        shutil.copytree(ROOT / folder, tmp_path / "fusesim" / folder)
    kinds = tmp_path / "fusesim/models/kernel_kinds"
    (kinds / "relu.hpp").write_text(kind)
    listed = (kinds / "all_kinds.hpp").read_text().replace("Others...>", "Relu, Others...>")
    (kinds / "all_kinds.hpp").write_text(listed.replace("#pragma once", '#pragma once\n#include "relu.hpp"'))
    # The checker and the costs visit every kind, so they compile only if the new one is complete.
    users = "".join(f'#include "fusesim/models/{name}.cpp"\n' for name in ("check/check", "schedule/schedule"))
    (tmp_path / "relu.cpp").write_text(op + users)
    subprocess.run(["g++", "-std=c++20", "-fsyntax-only", "-I", tmp_path, tmp_path / "relu.cpp"], check=True)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```cpp\n.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / target for target in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md", index}


def test_the_reference_is_current(monkeypatch):
    monkeypatch.setenv("FUSESIM", "fusesim")
    subprocess.run([sys.executable, ROOT / "scripts/write_reference.py", "reference"], check=True)
    written, committed = (
        {page.name: page.read_text() for page in folder.iterdir()}
        for folder in (Path("reference"), ROOT / "docs/reference")
    )
    assert committed == written, "run scripts/write_reference.py"


def test_the_reference_has_every_flag():
    listing = shell("fusesim --help").stdout.split("Subcommands:")[1].split("Examples:")[0]
    commands = re.findall(r"^  (\w+) ", listing, flags=re.M)
    helps = shell("; ".join(f"fusesim {command} --help" for command in commands)).stdout
    flags = set(re.findall(r"^  ((?:-\w,)?--[\w-]+)", helps, flags=re.M)) - {"-h,--help"}
    pages = "".join(page.read_text() for page in (ROOT / "docs/reference").iterdir())
    assert "--m" in flags
    assert flags <= set(re.findall(r"^\| `((?:-\w,)?--[\w-]+)", pages, flags=re.M))


@pytest.mark.filterwarnings("ignore::fusesim.ResultWarning")
def test_the_two_level_example_is_short_and_runs():
    assert len(Path("examples/two_level.py").read_text().splitlines()) < 80
    names = runpy.run_path("examples/two_level.py", run_name="__main__")
    assert sum(row["schedule"] == "two-level" and row["time_us"] > 0 for row in names["rows"]) == 4 * 10
    assert names["mine"].table()[-1]["knobs.mlp-down"] == "two-level"


def test_the_moe_example_runs():
    names = runpy.run_path("examples/moe_ramp.py", run_name="__main__")
    assert names["tuned"].schedule == "ramp"
    assert names["step"].table()[-1]["knobs.experts"] == "ramp"


def test_the_notebook_runs(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.chdir("examples")
    names = {}
    for cell in json.loads(Path("tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["mine"].speedup > 1
