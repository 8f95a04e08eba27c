"""Check the installation, the CPU and each GPU, and whether a model fits. Every problem comes with
its cure, and an error makes the exit status 1.

examples:
  surefoot doctor
  surefoot doctor model.gguf --ctx-size 32768
"""

import json
from argparse import ArgumentParser, Namespace

from surefoot.cli import console, model_source, option_flags, values
from surefoot.errors import SurefootError
from surefoot.model.options.load import REPLYING

SUMMARY = "check the installation and the machine"
OPERANDS = "[MODEL]"


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser, optional=True)
    option_flags.add_load_flags(parser, without=["pooling_type", REPLYING])
    parser.add_argument(
        "--download", action="store_true", help="download the model if it is not cached"
    )
    parser.add_argument(
        "--timeout",
        type=values.whole_number(1, 86400),
        default=60,  # Longer than the engine waits for a kernel, whose message says more.
        metavar="SECONDS",
        help="how long to wait for each check (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: Namespace) -> None:
    from surefoot.cli.doctor.examination import examine
    from surefoot.cli.doctor.text import describe

    report = examine(arguments)
    text = json.dumps(report.as_json(), indent=2) if arguments.json else describe(report)
    print(text, flush=True)
    if report.error_count:
        raise SurefootError(f"the doctor found {console.counted(report.error_count, 'error')}")
