"""Runs the `surefoot` command in this process, for tests with too many cases to start one each."""

import io
import sys
from dataclasses import dataclass

import pytest

from surefoot.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        """Stdout, of a command that must have succeeded."""
        assert self.status == 0, self.stderr
        return self.stdout

    @property
    def error(self) -> str:
        """The message of a command that must have failed with one line."""
        assert (self.status, self.stdout, self.stderr.count("\n")) == (1, "", 1), self.stderr
        return self.stderr.removeprefix("surefoot: error: ").removesuffix("\n")


def run_command(*words: object, stdin: bytes = b"") -> Outcome:
    contents = {"stdin": stdin, "stdout": b"", "stderr": b""}
    streams = {name: io.TextIOWrapper(io.BytesIO(data), "utf-8") for name, data in contents.items()}
    with pytest.MonkeyPatch.context() as patch:
        for name, stream in streams.items():
            patch.setattr(sys, name, stream)
        status = main(list(map(str, words)))
    for stream in streams.values():
        stream.seek(0)
    return Outcome(status, streams["stdout"].read(), streams["stderr"].read())
