"""A model's settings, as `/props` and the end of each completion give them."""

import asyncio

from surefoot.model.options.defaults import ReplyDefaults
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import PICTURE_MARK
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.sampling import Sampled, reply_options
from surefoot.server.supervision.pool import Pool
from surefoot.server.tasks import Describe
from surefoot.store.catalog.details import read_details
from surefoot.util.version import VERSION


async def properties(pool: Pool, entry: Entry) -> Json:
    context_length, bos, eos = await pool.answer(entry, Describe())
    usual = generation_settings(entry, reply_options(entry, Sampled()))
    return {
        "default_generation_settings": {"params": usual, "n_ctx": context_length},
        "total_slots": MOST_RUNNING_JOBS,
        "model_alias": entry.name,
        "model_path": entry.path.name,  # Its folder is no business of a client's.
        "modalities": {"vision": await asyncio.to_thread(entry.can_see), "audio": False},
        "media_marker": PICTURE_MARK,
        "chat_template": entry.template(),
        "bos_token": bos,
        "eos_token": eos,
        "build_info": f"surefoot-{VERSION}",
        "is_sleeping": False,
    }


def generation_settings(entry: Entry, options: ReplyOptions) -> Json:
    """With what the model's file and the usual values add."""
    overrides = {key: str(value) for key, value in (entry.settings.kv_overrides or {}).items()}
    defaults = ReplyDefaults(read_details(entry.path).strings | overrides, ReplyOptions())
    window = entry.settings.last_n_tokens_size
    values: Json = {"seed": -1, "stop": [], "ignore_eos": False, "max_tokens": -1}
    values["repeat_last_n"] = defaults.penalty_window() if window is None else window
    values |= defaults.filled(options, {}).given()
    return values | {"n_predict": values["max_tokens"], "mirostat": values.pop("mirostat_mode")}
