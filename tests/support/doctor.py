"""Runs `surefoot doctor` from this process. Its probes have a process of their own anyway."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout

from surefoot.cli import main


def doctor_output(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        status = main(["doctor", *map(str, words)])
    return status, out.getvalue()


def doctor(*words):
    status, output = doctor_output("--json", *words)
    report = json.loads(output)
    severities = [finding["severity"] for finding in report["findings"]]
    assert (status, report["ok"]) == ((1, False) if "error" in severities else (0, True))
    # A CPU without fast kernels is no concern of most tests.
    report["others"] = [each for each in report["findings"] if each["subject"] != "cpu"]
    return report


def only_finding(report, severity, subject):
    [finding] = report["others"]
    assert (finding["severity"], finding["subject"]) == (severity, subject), finding
    return finding["message"]
