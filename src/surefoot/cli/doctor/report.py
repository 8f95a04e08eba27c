"""What the doctor finds. docs/cli.md describes its JSON form."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from surefoot.cli import console

# Raise this when a key is removed, or changes its meaning.
_FORMAT_VERSION = 1

Facts = dict[str, Any]
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    severity: Severity
    subject: str
    message: str  # The cause, then the cure.


@dataclass
class Report:
    """A part that is None is absent, or could not be examined."""

    installation: Facts
    environment: dict[str, str]
    library: Facts | None = None
    cpu: Facts | None = None
    driver: Facts | None = None
    gpus: list[Facts] | None = None
    model: Facts | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def error_count(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)

    def add(self, severity: Severity, subject: str, message: object) -> None:
        self.findings.append(Finding(severity, subject, console.with_flags(str(message))))

    def as_json(self) -> Facts:
        return {"version": _FORMAT_VERSION, "ok": self.error_count == 0, **asdict(self)}
