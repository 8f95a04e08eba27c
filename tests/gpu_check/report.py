"""The log and the JSON report. Both are up to date at every moment, in case the check is killed."""

import json
import time
from pathlib import Path
from typing import Any

# What a rate is measured against, and how a share of that reads.
LIMITS = {
    "memory_gb_per_second": "of memory bandwidth",
    "matrix_tflops": "of matrix throughput",
    "bus_gb_per_second": "of the bus",
    "host_gb_per_second": "of the host's memory bandwidth",
}


class Report:
    def __init__(self, folder: Path, steps: list[str], *, is_rehearsal: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._log = (folder / "log.txt").open("w", encoding="utf-8", buffering=1)
        self._started = time.monotonic()
        self._lines: list[str] = []
        self.steps: dict[str, dict[str, Any]] = {name: {"status": "not run"} for name in steps}
        self.limits: dict[str, float] = {}
        self.facts: dict[str, Any] = {
            "is_rehearsal": is_rehearsal,
            "steps": self.steps,
            "limits": self.limits,
            "doctor": None,
            "speeds": [],
            "kernels": [],
        }
        self.save()

    @property
    def is_ok(self) -> bool:
        """Running out of time before a step is no failure, unless nothing ran."""
        statuses = {step["status"] for step in self.steps.values()}
        return "passed" in statuses and statuses <= {"passed", "skipped", "not run"}

    def say(self, text: str) -> None:
        print(text, file=self._log)
        print(text, flush=True)

    def begin(self, name: str) -> None:
        self.say(f"\n== {name} ({time.monotonic() - self._started:.0f} s in)")
        self.steps[name] = {"status": "running"}
        self.save()

    def end(self, name: str, status: str, seconds: float, detail: str) -> None:
        self.say(f"== {name}: {status}" + f": {detail}" * bool(detail))
        self.steps[name] = {"status": status, "seconds": round(seconds, 1), "detail": detail}
        self.save()

    def add(self, table: str, text: str, row: dict[str, Any], rates: dict[str, float]) -> None:
        """A rate whose limit was not measured gets no share."""
        shares = {key: rate / self.limits[key] for key, rate in rates.items() if key in self.limits}
        self.facts[table].append({**row, "rates": rates, "shares": shares})
        line = ", ".join([text, *(f"{share:.0%} {LIMITS[key]}" for key, share in shares.items())])
        if table == "speeds":
            self._lines.append(line)
        self.say(line)
        self.save()

    def conclude(self) -> None:
        self.say(
            "\n== Summary"
            + " of a rehearsal, whose speeds mean nothing" * self.facts["is_rehearsal"]
        )
        for key, limit in self.limits.items():
            self.say(f"{key}: {limit:.4g}")
        for line in self._lines:
            self.say(line)
        for name, step in self.steps.items():
            seconds = f" ({step['seconds']:.0f} s)" if "seconds" in step else ""
            self.say(f"{name:<14}{step['status']}{seconds}")
        if rest := [name for name, step in self.steps.items() if step["status"] == "not run"]:
            self.say(f"To run the rest: scripts/gpu-check {' '.join(rest)}")
        self.say(
            f"{'Passed' if self.is_ok else 'FAILED'}. The log and report are in {self._folder}"
        )
        self.save()
        self._log.close()

    def save(self) -> None:
        draft = self._folder / "report.draft"
        draft.write_text(json.dumps({"ok": self.is_ok, **self.facts}, indent=2), encoding="utf-8")
        draft.replace(self._folder / "report.json")
