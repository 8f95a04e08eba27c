"""The log of the server and its workers, in which text from a client or a model stays text."""

import logging
import re
import traceback
import warnings

from surefoot.text.printable import printable

_PAGES_ROUTINE = re.compile(r' [^ ?]*/page/[\w.]+ HTTP/[\d.]+" (200|304)$')


def _spell_out_controls(record: logging.LogRecord) -> bool:
    """A message is one line, and a traceback is indented, so neither can pass for a record."""
    record.msg, record.args = printable(record.getMessage()), ()
    if record.exc_info:
        lines = "".join(traceback.format_exception(*record.exc_info)).rstrip("\n").split("\n")
        record.exc_text = "\n".join(f"  {printable(line)}" for line in lines)
    return True


def _is_news(record: logging.LogRecord) -> bool:
    """The chat page polls, and has a reply rendered many times a second."""
    return not _PAGES_ROUTINE.search(record.getMessage())


logger = logging.getLogger("surefoot.server")
logger.addFilter(_spell_out_controls)  # For the handlers of a program that embeds the server.


def start_logging(level: str, source: str = "") -> None:
    """For a process of the server's own. `source` begins each message."""
    number: int = getattr(logging, level.upper())
    handler = logging.StreamHandler()
    handler.addFilter(_spell_out_controls)
    logging.basicConfig(
        format=f"%(asctime)s %(levelname)s {printable(source).replace('%', '%%')}%(message)s",
        level=max(number, logging.WARNING),
        handlers=[handler],
    )
    # Other packages' details may hold tokens or signed addresses.
    shown = ("surefoot", "uvicorn") if level == "debug" else (logger.name, "uvicorn.access")
    for name in shown:
        logging.getLogger(name).setLevel(number)
    if level != "debug":
        logging.getLogger("uvicorn.access").addFilter(_is_news)
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
