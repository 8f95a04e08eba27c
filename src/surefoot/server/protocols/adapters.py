"""llama-server's routes for the LoRA adapters of requests that choose none."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Response

from surefoot.model.adapter_choice import adapters_in
from surefoot.server.adapters import scales_of
from surefoot.server.protocols.bodies import AdapterScales
from surefoot.server.protocols.streaming import CurrentService, json_response

router = APIRouter(tags=["llama-server"])


@router.get("/lora-adapters")
async def list_adapters(service: CurrentService, model: str | None = None) -> Response:
    entry = await service.find(model)
    scales = service.pool.adapter_scales(entry)
    return json_response(
        [
            {
                "id": each.id,
                "name": each.name,
                "path": Path(each.path).name,  # The server's folders are no client's business.
                "scale": each.scale if scales is None else scales.get(each.id, 0.0),
            }
            for each in adapters_in(entry.settings)
        ]
    )


@router.post("/lora-adapters")
async def set_scales(
    service: CurrentService, body: Annotated[AdapterScales, Body()], model: str | None = None
) -> Response:
    """An adapter that is left out is turned off."""
    entry = await service.find(model)
    service.pool.set_adapter_scales(entry, scales_of(entry, body))
    return json_response({"success": True})
