"""The flags that the benchmarks share. scripts/benchmark sets the variables behind them."""

import argparse
import os
from pathlib import Path

from surefoot.cli.values import whole_number
from surefoot.native.system import system_info


def shared_parser(description: str, runs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    count = whole_number(1, 1024)
    parser.add_argument("--runs", type=count, default=runs)
    parser.add_argument("--threads", type=count, default=system_info().usable_cores)
    parser.add_argument("--models", type=Path, default=Path("build/benchmark-models"))
    add_tool(parser, "llama-quantize")
    add_tool(parser, "peer-python")
    return parser


def add_tool(parser: argparse.ArgumentParser, flag: str) -> None:
    variable = "SUREFOOT_" + flag.upper().replace("-", "_")
    parser.add_argument(f"--{flag}", default=os.environ.get(variable), help=f"or set {variable}")


def require(parser: argparse.ArgumentParser, options: argparse.Namespace, *flags: str) -> None:
    if missing := [f"--{flag}" for flag in flags if not getattr(options, flag.replace("-", "_"))]:
        parser.error(f"give {' and '.join(missing)}, or run scripts/benchmark")
