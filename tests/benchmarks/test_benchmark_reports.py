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


def run(prompt, generation, first=1.0, reply=2.0, megabytes=500):
    times = {"first_token_seconds": first, "short_reply_seconds": reply}
    return {"prompt": prompt, "generation": generation, "peak_bytes": megabytes * 1e6, **times}


def resources(int8, fp32, read):
    return {"int8_products": int8, "float_products": fp32, "read_bytes": read}


@pytest.fixture
def results(tmp_path):
    """At the ceilings, a prompt takes 1 ms a token, a fifth of it in floats, and a reply 20 ms."""
    runs = {
        "1b:Q4_0:256": {
            "ours": [run(500, 30, 0.5, 1.8), run(400, 40, 0.7, 1.5, 600)],
            "release": [run(250, 32)] * 2,
            "peer": [run(200, 25, megabytes=900)] * 2,
        },
        "1b:Q8_0:256": {"ours": [run(620, 46)], "release": [run(600, 46)], "peer": [run(200, 40)]},
        "1b:F16:256": {
            "ours": [run(620, 44, 0.5, 3)],
            "release": [run(400, 40)],
            "peer": [run(775, 40)],
        },
        "1b:Q4_0:256:neighbour": {"ours": [run(250, 30, 9)], "peer": [run(50, 5)]},
        "1b:Q6_K:1024": {"ours": [run(100, 10)]},
    }
    sizes = {"file_bytes": 6e8, "work": resources(8e8, 2e7, 5e8)}
    rows = [{"name": name, "runs": sides, **sizes} for name, sides in runs.items()]
    machine = {"machine": "A & B", "threads": 2, "ceilings": resources(1e12, 1e11, 25e9)}
    path = tmp_path / "results.json"
    path.write_text(json.dumps(machine | {"rows": rows}))
    return path


def test_tables_hold_the_best_times_and_the_worst_memory(results):
    assert {
        "| 1B Q4_0 | 500 / 250 / 200 | 2.00x | 2.50x | 50% |",
        "| 1B Q4_0 | 40.0 / 32.0 / 25.0 | 1.25x | 1.60x | 80% | 20.0 |",
        "| 1B Q4_0 | 0.50 / 1.00 / 1.00 | 1.50 / 2.00 / 2.00 | 600 / 500 / 900 |",
        "| 1B Q6_K, 1024 tokens | 100 |  |  | 10% |",
        "| 1B Q4_0, a busy neighbour | 250 / 50 | 50% / 25% | 30.0 / 5.0 | 75% / 20% |",
    } <= set(script("report.py", results).splitlines())


def test_a_target_is_met_by_either_its_gain_or_its_share_of_the_ceiling(results):
    [line] = [line for line in script("report.py", results).splitlines() if line[:1] == "-"]
    assert line.removeprefix("- 1B F16: ").split("; ") == [
        "prompt is 0.80x the peer",
        "prompt is 1.55x the release, short of 2x, and 62% of its ceiling, short of 80%",
        "generation is 1.10x the release, short of 1.12x, and 88% of its ceiling, short of 90%",
        "the time to token 32 is 1.50 times the peer's.",
    ]


def test_the_chart_has_a_bar_for_each_ratio_to_the_peer(results, tmp_path):
    script("chart.py", results, "--output", chart := tmp_path / "chart.svg")
    texts = [each.text for each in ElementTree.parse(chart).findall("{*}text")]
    ratios = [text for text in texts if text.endswith("x")]
    assert ratios == ["2.50x", "3.10x", "0.80x", "1.60x", "1.15x", "1.10x"]
