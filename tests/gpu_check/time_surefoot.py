"""Times Surefoot through the calls that users make, with default sampling."""

import time
from typing import Any

from gpu_check.timing import Case, context_for, emit, random_prompt, read_job, time_cases
from surefoot import Llama
from surefoot.errors import DeviceError


def load(job: dict[str, Any], cases: list[Case]) -> Llama:
    """Exits if the model does not fit, since its speed would then not be the card's."""
    started = time.perf_counter()
    try:
        llm = Llama(
            job["path"],
            device="cuda:0",
            n_ctx=context_for(cases),
            n_cpu_moe=-1 if job["offloads"] else None,
            on_device_error="raise",
            speculate=False,
        )
    except DeviceError as error:
        if "has no such kernel" not in str(error):
            raise
        emit(skipped=str(error))
        raise SystemExit from None
    print(f"Loaded in {time.perf_counter() - started:.1f} s:\n{llm.placement}")
    on_cpu = [device for device in llm.placement if device.device == "cpu"]
    if any(device.layers or not job["offloads"] for device in on_cpu):
        emit(skipped="the model does not fit the card")
        raise SystemExit
    return llm


def time_together(llm: Llama, case: Case) -> float:
    prompts = [random_prompt(llm, case.prompt) for _ in range(case.sequences)]
    started = time.perf_counter()
    replies = llm.batch(prompts, max_tokens=case.generated)
    seconds = time.perf_counter() - started
    return sum(reply["usage"]["completion_tokens"] for reply in replies) / seconds


def main() -> None:
    job = read_job()
    cases = [Case(*case) for case in job["cases"]]
    with load(job, cases) as llm:
        time_cases(llm, cases, lambda case: time_together(llm, case))


if __name__ == "__main__":
    main()
