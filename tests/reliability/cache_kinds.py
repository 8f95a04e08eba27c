"""A tiny model for each way in which a sequence holds its past."""

from gpu.tiny_families import TinyGptOss, TinyQwen35
from support.plain_gguf import write_plain
from support.tiny_gguf import SMALL, TinyModel

KINDS = {
    "dense": lambda: TinyModel("F32", SMALL),
    "windowed": TinyGptOss,
    "recurrent": TinyQwen35,
}


def write_kind(kind, folder):
    return write_plain(KINDS[kind](), folder / f"{kind}.gguf")


def assert_holds_nothing(llm):
    """Of a model that has no request left."""
    llm.reset()
    scheduler = llm.core_model.runner.scheduler
    scheduler.between_steps(scheduler._pool.recents.clear)
    assert scheduler._jobs == []
    assert scheduler.between_steps(scheduler.context.cached_positions) == 0
    assert [each.value for each in scheduler.context._sequences] == [scheduler.default.id]
