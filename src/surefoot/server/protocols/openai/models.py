"""Models as `/v1/models` describes them. Anthropic has the same route, so one shape serves both."""

from contextlib import suppress

from surefoot.server.adapters import adapter_entries
from surefoot.server.catalog.context_lengths import expected_context_length
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json, timestamp
from surefoot.server.supervision.pool import Pool

# No protocol has a field for it, so each client reads that of some other server.
_CONTEXT_KEYS = (
    "context_length", "context_window", "max_context_length", "max_model_len", "max_input_tokens",
)  # fmt: skip


def listing(pool: Pool, entries: list[Entry]) -> Json:
    models = [described(pool, entry) for entry in entries]
    models += [described(pool, entry) for entry in adapter_entries(entries).values()]
    first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
    return {"object": "list", "data": models, "has_more": False, "first_id": first, "last_id": last}


def described(pool: Pool, entry: Entry) -> Json:
    """It may read the model's file."""
    created = 0
    with suppress(OSError):
        created = int(entry.path.stat().st_mtime)
    model: Json = {"id": entry.name, "object": "model", "created": created}
    model |= {"owned_by": "me", "permissions": [], "type": "model", "display_name": entry.name}
    model |= {"created_at": timestamp(created), "lifecycle": "active"}
    model["architecture"] = {"input_modalities": ["text", "image"] if entry.can_see() else ["text"]}
    if entry.lora:
        model |= {"id": entry.lora, "display_name": entry.lora, "parent": entry.name}
    status = pool.status_of(entry)
    if length := status.context_length if status else expected_context_length(entry):
        model |= dict.fromkeys(_CONTEXT_KEYS, length) | {"meta": {"n_ctx": length}}
    return model
