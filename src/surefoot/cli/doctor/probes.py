"""The child process: answers each line of JSON on stdin, a probe's name and arguments, with one."""

import faulthandler
import json
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from surefoot.errors import SurefootError
from surefoot.model.loading import source_of
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.overrides import refuse_unread
from surefoot.native import system
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import forecast
from surefoot.store.entry import Entry
from surefoot.store.opening import open_source
from surefoot.store.projectors import Blind, projector_of
from surefoot.text.tokenizer import Tokenizer

# Sets an answer apart from whatever a driver or a site hook prints.
MARK = "surefoot-doctor:"


def plan_model(
    path: str, settings: dict[str, Any], overrides: dict[str, Any], lora_path: str | None
) -> dict[str, Any]:
    source = source_of(Path(path), LoadOptions(kv_overrides=overrides, lora_path=lora_path))
    with open_source(source) as (file, adapter), warnings.catch_warnings(record=True) as caught:
        plan = forecast(file, replace(ContextSettings(**settings), adapter=adapter))
        Tokenizer(file)
        refuse_unread(file, vocab_only=False)
        return {
            "architecture": file.metadata["general.architecture"],
            "file_bytes": file.size,
            **asdict(plan),
            "warnings": [str(warning.message) for warning in caught],
        }


def find_sight(path: str, given: str | None, may_download: bool) -> dict[str, Any]:
    found = projector_of(Entry(path, Path(path)), given, offline=not may_download)
    if isinstance(found, Blind):
        return {"projector": None, "path": None, "reason": found.reason}
    return {"projector": found.name, "path": found.here and str(found.here), "reason": None}


_PROBES: dict[str, Callable[..., Any]] = {
    probe.__name__: probe
    for probe in (
        system.build_info,
        system.system_info,
        system.driver_info,
        system.gpu_count,
        system.gpu_info,
        system.check_gpu,
        system.measure_gpu,
        plan_model,
        find_sight,
    )
}


def serve() -> None:
    _forbid_core_dumps()
    _send(None)
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin:
            name, arguments, timeout = json.loads(line)
            # Should the doctor be killed while a probe hangs, nobody else would end this process.
            faulthandler.dump_traceback_later(2 * timeout + 10, exit=True, file=nowhere)
            _send(_answer(name, arguments))
            faulthandler.cancel_dump_traceback_later()


def _answer(name: str, arguments: list[Any]) -> dict[str, Any]:
    try:
        return {"result": _PROBES[name](*arguments)}
    except SurefootError as error:
        return {"error": str(error)}
    except Exception as error:  # On Windows, ctypes turns an access violation into one.
        return {"crash": f"{type(error).__name__}: {error}"}


def _send(answer: object) -> None:
    print(f"\n{MARK}{json.dumps(answer, default=asdict)}", flush=True)


def _forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
