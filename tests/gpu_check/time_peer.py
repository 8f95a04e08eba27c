"""Times llama-cpp-python. With no model in the job, it only says whether it can."""

import time
from typing import Any

from gpu_check.timing import Case, context_for, emit, random_prompt, read_job, time_cases


def time_together(llama_cpp: Any, llm: Any, case: Case) -> float:
    """Its `Llama` runs one sequence at a time, so this is llama.cpp alone, with no sampling."""
    length = case.prompt + case.generated - 1
    params = llama_cpp.llama_context_default_params()
    params.n_seq_max = case.sequences
    params.n_ctx = case.sequences * -(-length // 256) * 256
    context = llama_cpp.llama_init_from_model(llm.model, params)
    if not context:
        raise MemoryError(f"llama.cpp has no room for {case.sequences} sequences")
    batch = llama_cpp.llama_batch_init(case.sequences * case.prompt, 0, 1)
    tokens = [random_prompt(llm, length) for _ in range(case.sequences)]

    def decode(positions: range) -> None:
        rows = [(sequence, at) for sequence in range(case.sequences) for at in positions]
        batch.n_tokens = len(rows)
        for row, (sequence, at) in enumerate(rows):
            batch.token[row], batch.pos[row] = tokens[sequence][at], at
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.logits[row] = at == positions[-1]
        if status := llama_cpp.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode failed with {status}")
        llama_cpp.llama_synchronize(context)

    started = time.perf_counter()
    decode(range(case.prompt))
    for position in range(case.prompt, length):
        decode(range(position, position + 1))
    seconds = time.perf_counter() - started
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
    return case.sequences * case.generated / seconds


def main() -> None:
    job = read_job()
    try:
        import llama_cpp
    except ImportError:
        return emit(skipped="llama-cpp-python is not installed")
    if "path" not in job:
        if not (llama_cpp.llama_supports_gpu_offload() or job["accepts_cpu"]):
            return emit(skipped="llama-cpp-python was built without a GPU backend")
        return emit(version=llama_cpp.__version__)

    cases = [Case(*case) for case in job["cases"]]
    llm = llama_cpp.Llama(
        job["path"],
        n_gpu_layers=-1,
        split_mode=llama_cpp.LLAMA_SPLIT_MODE_NONE,
        n_ctx=context_for(cases),
        n_batch=2048,
        flash_attn=True,
        verbose=False,
    )
    return time_cases(llm, cases, lambda case: time_together(llama_cpp, llm, case))


if __name__ == "__main__":
    main()
