"""The figures of a comparison, and the JSON file that holds every run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cases import Case

DEFAULT_PATH = Path("build/benchmark.json")
MEMORY_ALLOWANCE = 200 * 10**6  # Beyond the file and the KV cache in use.
# Generation that reads this share of the memory's bandwidth can go little faster.
SATURATION = 0.85

Figures = dict[str, float]


def best(runs: list[Figures]) -> Figures:
    """The best times, since a noisy neighbour only ever slows a run, and the worst memory."""
    return {
        name: (min if name == "start_seconds" else max)(run[name] for run in runs)
        for name in (runs[0] if runs else ())
    }


@dataclass(frozen=True)
class Row:
    name: str
    file_bytes: int
    read_bytes: int  # By one generated token.
    our_runs: list[Figures]
    peer_runs: list[Figures]

    @property
    def case(self) -> Case:
        return Case.parse(self.name)

    @property
    def ours(self) -> Figures:
        return best(self.our_runs)

    @property
    def peer(self) -> Figures:
        return best(self.peer_runs)

    @property
    def read_rate(self) -> float:
        """Of our generation, in bytes per second."""
        return self.read_bytes * self.ours["generation"]

    @property
    def memory_bound(self) -> float:
        return self.file_bytes + self.ours.get("cache_bytes", 0) + MEMORY_ALLOWANCE

    def ratio(self, figure: str) -> float | None:
        return self.ours[figure] / self.peer[figure] if figure in self.peer else None


@dataclass
class Results:
    machine: str
    threads: int
    bandwidth: float = 0.0  # The best that was seen, in bytes per second.
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        return cls(**stored | {"rows": [Row(**row) for row in stored["rows"]]})

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def add(self, new: Row) -> None:
        """In the place of an older row for its case, if there is one."""
        self.rows = list({row.name: row for row in [*self.rows, new]}.values())

    def shortfalls(self, row: Row) -> list[str]:
        found = []
        for phase, target in row.case.targets.items():
            is_saturated = phase == "generation" and row.read_rate >= SATURATION * self.bandwidth
            ratio = row.ratio(phase)
            if ratio and ratio < (1 if is_saturated else target):
                found.append(f"{phase} is {ratio:.2f}x, short of {target:g}x")
        if row.case.condition:
            return found
        for figure, name in [("start_seconds", "start-up time"), ("peak_bytes", "peak memory")]:
            if (ratio := row.ratio(figure)) and ratio > 1:
                found.append(f"{name} is {ratio:.2f} times the peer's")
        if row.ours["peak_bytes"] > row.memory_bound:
            found.append("peak memory exceeds its bound")
        return found
