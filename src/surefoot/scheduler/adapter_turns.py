"""A step applies one set of adapters, so jobs with different sets take turns."""

from surefoot.native.context import AdapterSet
from surefoot.scheduler.job import Job


class AdapterTurns:
    def __init__(self) -> None:
        self._line: list[AdapterSet] = []  # The one that has waited longest is first.

    def next_among(self, jobs: list[Job]) -> list[Job]:
        """A new set joins the back of the line, so that a stream of them starves no other."""
        wanted = dict.fromkeys(job.request.adapters for job in jobs)
        if not (line := [each for each in dict.fromkeys([*self._line, *wanted]) if each in wanted]):
            return []
        self._line = [*line[1:], line[0]]
        return [job for job in jobs if job.request.adapters == line[0]]
