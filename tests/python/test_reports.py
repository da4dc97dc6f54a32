"""Opens the reports in Chromium, as wide as a laptop and as a phone, and reads the figure files."""

import html
import json
import re
import struct
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import shell

REPORTS = {
    "schedules": "sweep ag-gemm --m 256:65536:x2 --n 57344 --k 8192 --ranks 2,4,8",
    "algorithms": "sweep all-reduce --bytes 1KiB:1GiB:x4 --ranks 16,64 --algorithm ring,tree",
    "variants": "sweep long-names.json",
    "least": "sweep gemm-rs --m 8192 --n 8192 --k 28672 --ranks 2,4,8 --least link.bandwidth --goal exposed=10%",
    "frontier": "sweep serve --config llama-3.1-8b --input 1000 --output 200 --tp 1,2 --concurrency 1,16",
    "calibration": "calibrate examples/logs -o my-cluster.json",
}

# Headless Chromium has no window as narrow as a phone, so the page lies in a frame of each width.
MEASURE = """
function measure(frame) {
  const page = frame.contentDocument;
  const found = {page: page.documentElement.scrollWidth, window: page.documentElement.clientWidth,
                 figures: 0, least_type: Infinity, cut: [], covered: []};
  for (const figure of page.querySelectorAll("svg")) {
    found.figures++;
    const edge = figure.getBoundingClientRect();
    const scale = edge.width / figure.viewBox.baseVal.width;
    const texts = [...figure.querySelectorAll("text")].filter(text => text.textContent);
    const boxes = texts.map(text => text.getBoundingClientRect());
    texts.forEach((text, index) => {
      const box = boxes[index];
      found.least_type = Math.min(found.least_type, scale * parseFloat(getComputedStyle(text).fontSize));
      if (box.left < edge.left - 1 || box.right > edge.right + 1 ||
          box.top < edge.top - 1 || box.bottom > edge.bottom + 1)
        found.cut.push(text.textContent);
      const meets = other => Math.min(box.right, other.right) - Math.max(box.left, other.left) > 1 &&
                             Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > 4;
      if (boxes.slice(0, index).some(meets)) found.covered.push(text.textContent);
    });
  }
  return found;
}
onload = () => { document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure)); };
"""


def write_report(kind, path):
    variants = [{"name": f"{name} <b>&" + " with a very long name" * 4} for name in ("größer", "日本語")]
    flags = {"m": [512, 8192], "n": 4096, "k": 4096}
    study = {"op": "gemm-ar", "title": "Unbroken" * 20, "flags": flags, "variants": variants}
    Path("long-names.json").write_text(json.dumps(study))
    done = shell(f"fusesim {REPORTS[kind]} --report {path}")
    assert done.returncode == 0, done.stderr
    return Path(path)


def measured_in_chromium(page, widths):
    frames = "".join(f'<iframe width="{width}" height="800" srcdoc="{html.escape(page)}"></iframe>' for width in widths)
    harness = Path("harness.html").resolve()
    harness.write_text(f'<!DOCTYPE html><meta charset="utf-8"><script>{MEASURE}</script>{frames}')
    # Chromium's sandbox does not start as root. The browser resolves no name, so it reaches nothing but the file.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={harness.parent / 'profile'}", "--dump-dom"]
    done = subprocess.run(["chromium", *flags, harness.as_uri()], capture_output=True, text=True, timeout=180)
    answer = re.search(r"<body>(\[.*\])</body>", done.stdout)
    assert answer, done.stderr
    return json.loads(html.unescape(answer[1]))


@pytest.mark.parametrize("kind", REPORTS)
def test_a_page_fits_a_laptop_and_a_phone(kind):
    widths = (1280, 400)
    for width, found in zip(widths, measured_in_chromium(write_report(kind, "page.html").read_text(), widths)):
        assert found["page"] == found["window"] == width
        assert found["figures"] > 0
        assert found["least_type"] >= (11.9 if width == 1280 else 8.9)
        assert found["cut"] == []
        assert found["covered"] == []


def test_the_browser_sees_a_page_that_overflows():
    (found,) = measured_in_chromium('<body style="margin: 0"><div style="width: 500px">wide</div>', [400])
    assert (found["page"], found["window"]) == (500, 400)


@pytest.mark.parametrize("kind", REPORTS)
def test_a_figure_is_an_svg_file_and_a_png_four_times_its_size(kind):
    figure = ElementTree.parse(write_report(kind, "figure.SVG")).getroot()
    assert figure.tag == "{http://www.w3.org/2000/svg}svg"
    assert {each.tag.split("}")[1] for each in figure.iter()} <= {"svg", "g", "rect", "path", "text"}
    image = write_report(kind, "figure.Png").read_bytes()
    assert image.startswith(b"\x89PNG\r\n\x1a\n")
    assert struct.unpack(">II", image[16:24]) == (4 * int(figure.get("width")), 4 * int(figure.get("height")))


@pytest.mark.parametrize("kind", ["schedules", "calibration"])
def test_an_unknown_ending_is_refused_before_any_work(kind):
    before = set(Path().iterdir())
    done = shell(f"fusesim {REPORTS[kind]} --report figure.pdf")
    assert done.returncode == 2
    assert "'.pdf' is no format of a report" in done.stderr
    assert set(Path().iterdir()) == before


def test_a_map_of_hardware_shades_the_quickest_machine_the_deepest():
    axes = "--set link.bandwidth=0.25x,4x --set device.flops=0.5x,2x"
    done = shell(f"fusesim sweep gemm-rs --m 8192 --n 8192 --k 8192 {axes} --report page.html --json")
    quickest = min(row["time_us"] for row in json.loads(done.stdout)["rows"] if "time_us" in row)
    (deepest,) = re.findall(r'opacity="0.65"/><text[^>]*>([^<]*)<', Path("page.html").read_text())
    assert deepest == f"{quickest:.0f} µs"


def test_trees_win_small_messages_and_rings_large_ones():
    sweep = "fusesim sweep all-reduce --ranks 32 --bytes 1KiB,4GiB --algorithm ring,tree"
    found = json.loads(shell(f"{sweep} --json").stdout)["cross_overs"]
    wins = [(each["name"], each["from"]) for each in found if each["outcome"] == "wins"]
    assert wins == [("ring", "4GiB"), ("tree", "1KiB")]
    assert all(each["ratio_low"] < each["ratio"] < each["ratio_high"] for each in found)
    assert re.search(r"tree +1KiB +[\d.]+x \(", shell(sweep).stdout)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--bytes 1 --report a.svg", "a figure needs an axis"),
        ("--bytes 1,2 --plot time", "with --report"),
        ("--bytes 1,2 --plot mfu --report a.svg", "has no MFU"),
        ("--bytes 1,2 --plot tokens --report a.svg", "plot the time of all-reduce"),
        ("--bytes 1,2 --plot least --report a.svg", "with --least"),
        ("--bytes 1,2 --plot tiem --report a.svg", "time"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused(flags, cause):
    done = shell(f"fusesim sweep all-reduce {flags}")
    assert done.returncode == 2
    assert cause in done.stderr
