"""The benchmark's tables and chart, from made-up runs."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def script(name, *arguments):
    command = [sys.executable, BENCHMARKS / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def run(prompt, generation, seconds=1.0, megabytes=500):
    figures = {"prompt": prompt, "start_seconds": seconds, "peak_bytes": megabytes * 1e6}
    return figures | ({"generation": generation} if generation else {})


@pytest.fixture
def results(tmp_path):
    runs = {
        "1b:Q4_0:256": ([run(600, 30, 0.5), run(500, 40, 0.7, 600)], [run(200, 25, 1, 900)] * 2),
        "1b:Q8_0:256": ([run(300, 44)], [run(200, 40, 0.5)]),
        "1b:Q4_0:256:neighbour": ([run(300, 30)], [run(50, 5)]),
        "1b:F16:1024": ([run(100, 10)], []),
        "minilm:F16:embed": ([run(9000, None)], [run(3000, None)]),
    }
    sizes = {"file_bytes": 6e8, "read_bytes": 5e8}
    rows = [
        {"name": name, "our_runs": ours, "peer_runs": peer, **sizes}
        for name, (ours, peer) in runs.items()
    ]
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"machine": "A & B", "threads": 2, "bandwidth": 25e9, "rows": rows}))
    return path


def test_tables_hold_the_best_times_and_the_worst_memory(results):
    lines = script("report.py", results).splitlines()
    assert "| 1B Q4_0 | 600 / 200 | 3.00x (2x) | 40.0 / 25.0 | 1.60x (1.7x) | 20.0 | 80% |" in lines
    assert "| 1B Q4_0 | 0.50 / 1.00 | 600 / 900 | 800 |" in lines
    assert "| 1B F16, 1024 tokens | 100 |  | 10.0 |  | 5.0 | 20% |" in lines
    assert "| 1B Q4_0, a busy neighbour | 300 / 50 | 50% / 25% | 30.0 / 5.0 | 75% / 20% |" in lines


def test_shortfalls_are_listed_unless_memory_is_saturated(results):
    assert [line for line in script("report.py", results).splitlines() if line[:1] == "-"] == [
        "- 1B Q4_0: generation is 1.60x, short of 1.7x.",
        "- 1B Q8_0: prompt is 1.50x, short of 1.6x; start-up time is 2.00 times the peer's.",
    ]


def test_the_chart_has_a_bar_for_each_ratio(results, tmp_path):
    script("chart.py", results, "--output", chart := tmp_path / "chart.svg")
    texts = [each.text for each in ElementTree.parse(chart).findall("{*}text")]
    ratios = [text for text in texts if text.endswith("x")]
    assert ratios == ["3.00x", "1.50x", "3.00x", "1.60x", "1.10x"]
