"""The figures of a comparison, and the JSON file that holds every run."""

import json
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

from cases import Case
from measure import START_GENERATED
from sides import OURS, PEER, RELEASE

DEFAULT_PATH = Path("build/benchmark.json")
MEMORY_ALLOWANCE = 200 * 10**6  # Beyond the file and the KV cache in use.
PHASES = ("prompt", "generation")
# What must be no more than the peer's.
_COSTS = {
    "first_token_seconds": "the time to the first token",
    "short_reply_seconds": f"the time to token {START_GENERATED}",
    "peak_bytes": "peak memory",
}

Figures = dict[str, float]


@dataclass(frozen=True)
class Resources:
    """What a token needs, or what the machine does in a second. A ceiling of 0 is unknown."""

    int8_products: float = 0.0
    float_products: float = 0.0
    read_bytes: float = 0.0


@dataclass(frozen=True)
class Row:
    name: str
    file_bytes: int
    work: Resources  # For each token: see work.py.
    runs: dict[str, list[Figures]]  # By side.

    @property
    def case(self) -> Case:
        return Case.parse(self.name)

    def best(self, side: str) -> Figures:
        """The best times, since a noisy neighbour only ever slows a run, and the worst memory."""
        runs = self.runs.get(side, [])
        return {
            name: (min if name.endswith("_seconds") else max)(run[name] for run in runs)
            for name in (runs[0] if runs else ())
        }

    def ratio(self, figure: str, side: str) -> float | None:
        """Ours over that side's, if it ran."""
        other = self.best(side)
        return self.best(OURS)[figure] / other[figure] if other else None

    @property
    def read_rate(self) -> float:
        """Of our generation, in bytes per second."""
        return self.work.read_bytes * self.best(OURS)["generation"]

    @property
    def memory_bound(self) -> float:
        return self.file_bytes + self.best(OURS).get("cache_bytes", 0) + MEMORY_ALLOWANCE


@dataclass
class Results:
    machine: str
    threads: int
    ceilings: Resources = field(default_factory=Resources)  # The best that were seen.
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        rows = [Row(**row | {"work": Resources(**row["work"])}) for row in stored["rows"]]
        return cls(**stored | {"ceilings": Resources(**stored["ceilings"]), "rows": rows})

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def add(self, new: Row) -> None:
        """In the place of an older row for its case, if there is one."""
        self.rows = list({row.name: row for row in [*self.rows, new]}.values())

    def raise_ceilings(self, seen: Resources) -> None:
        self.ceilings = Resources(*map(max, astuple(self.ceilings), astuple(seen)))

    def share(self, row: Row, phase: str) -> float | None:
        """The least time that the machine could take, over the time that ours took."""
        work, ceilings = row.work, self.ceilings
        if phase == "generation":
            return row.read_rate / ceilings.read_bytes
        if not ceilings.float_products:
            return None
        seconds = work.int8_products / ceilings.int8_products
        seconds += work.float_products / ceilings.float_products
        return seconds * row.best(OURS)["prompt"]

    def shortfalls(self, row: Row) -> list[str]:
        found = [
            f"{phase} is {ratio:.2f}x the peer"
            for phase in PHASES
            if (ratio := row.ratio(phase, PEER)) and ratio < 1
        ]
        if row.case.condition:
            return found
        for phase, target in row.case.targets.items():
            gain, share = row.ratio(phase, RELEASE), self.share(row, phase)
            if gain and gain < target.gain and (share or 0) < target.share:
                missed = f"{phase} is {gain:.2f}x the release, short of {target.gain:g}x"
                if share:
                    missed += f", and {share:.0%} of its ceiling, short of {target.share:.0%}"
                found.append(missed)
        for figure, name in _COSTS.items():
            if (ratio := row.ratio(figure, PEER)) and ratio > 1:
                found.append(f"{name} is {ratio:.2f} times the peer's")
        if row.best(OURS)["peak_bytes"] > row.memory_bound:
            found.append("peak memory exceeds its bound")
        return found
