"""`create`, `copy` and `delete`. A client names models and digests, and never a path."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from surefoot.convert.checkpoint import (
    ADAPTER_WEIGHTS,
    holds_adapter,
    holds_checkpoint,
    is_safetensors,
)
from surefoot.errors import InvalidArgumentError, ModelFileError, ModelNotFoundError
from surefoot.model.options.load import LOADING, REPLYING, LoadOptions
from surefoot.model.options.parameters import own_options
from surefoot.server.catalog.catalog import Catalog
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.ollama import pulling
from surefoot.server.protocols.ollama.bodies import CreateBody, Message
from surefoot.server.service import Service
from surefoot.store import catalog
from surefoot.store.catalog.blobs import blob_path
from surefoot.store.catalog.preparing import prepared
from surefoot.store.names import check_new_name
from surefoot.vision.file_formats import readable_format
from surefoot.vision.pictures import inline_picture

_UNQUANTIZED = "f16"  # As Ollama converts safetensors.
_OWN_ORIGINS = ("hub", "registry", "created", "ollama")
# What makes a model answer differently, and is no part of a catalogue's entry.
_CHANGES = [
    name
    for name, option in LoadOptions.declared().items()
    if option.group not in (LOADING, REPLYING) or name == "chat_format"
]


async def create(service: Service, body: CreateBody) -> AsyncGenerator[list[Json], None]:
    await asyncio.to_thread(_check_free, service.catalog, body.model)
    modelfile = await asyncio.to_thread(_modelfile_of, body)
    if body.source and not await asyncio.to_thread(service.catalog.lookup, body.source):
        async with aclosing(pulling.download(body.source)) as batches:
            async for batch in batches:
                yield batch
    converts = body.quantize or holds_checkpoint(body.files)
    yield [{"status": "converting model" if converts else "writing manifest"}]
    await asyncio.to_thread(_create, service.catalog, body, modelfile)
    yield [{"status": "success"}]


def copy(served: Catalog, source: str, destination: str) -> None:
    _check_free(served, destination)
    catalog.copy(_source(served, source), destination)


async def delete(service: Service, name: str) -> None:
    if await asyncio.to_thread(_is_the_operators, service.catalog, name):
        raise InvalidArgumentError(
            f"{name} is one of the models that the server was started with, so it cannot be deleted"
        )
    await service.pool.retire(name)  # First, since Windows deletes no file that is open.
    await asyncio.to_thread(catalog.remove, name)


def _create(served: Catalog, body: CreateBody, modelfile: catalog.Modelfile) -> None:
    files, adapters = body.files, body.adapters
    is_checkpoint = holds_checkpoint(files)
    if holds_adapter(adapters):
        # Ollama's command finds an adapter's weights only under a model's name.
        named = {ADAPTER_WEIGHTS if is_safetensors(n) else n: each for n, each in adapters.items()}
        files, adapters = (named | files, {}) if is_checkpoint else (files, named)
    try:
        catalog.create(
            body.model,
            modelfile,
            source=_source(served, body.source) if body.source else None,
            files=files,
            adapters=adapters,
            weight_format=body.quantize or (_UNQUANTIZED if is_checkpoint else None),
        )
    except ModelFileError as error:  # The client's files are at fault, and not the server's.
        message = str(error)
        for name, digest in (files | adapters).items():
            message = message.replace(str(blob_path(digest)), name)
        raise InvalidArgumentError(message) from None


def _modelfile_of(body: CreateBody) -> catalog.Modelfile:
    modelfile = catalog.Modelfile(
        template=body.template,
        renderer=body.renderer,
        system=body.system,
        messages=tuple(map(_stored, body.messages)),
        parameters=body.parameters,
        licenses=tuple(filter(None, body.license)),
    )
    try:
        own_options(body.model, modelfile)
    except ModelFileError as error:
        raise InvalidArgumentError(str(error)) from None
    return modelfile


def _stored(message: Message) -> Json:
    """Only a picture's own data is kept, so that nothing can later open what a client named."""
    for image in message.images:
        readable_format(inline_picture(image).data)
    images = {"images": message.images} if message.images else {}
    return {"role": message.role.lower(), "content": message.content, **images}


def _source(served: Catalog, name: str) -> catalog.Entry:
    if not (stored := (entry := served.find(name)).stored):
        raise ModelNotFoundError(f"model {name!r} not found")
    own, _ = prepared(stored)
    for key in _CHANGES:
        if getattr(entry.settings, key) not in (None, own.get(key)):
            raise InvalidArgumentError(
                f"The server's setting {key} changes {name}, and a new model would lack that: "
                "make it from the files instead"
            )
    return stored


def _check_free(served: Catalog, name: str) -> None:
    check_new_name(name)
    if _is_the_operators(served, name):
        raise InvalidArgumentError(
            f"The server was started with a model named {name}: choose another name"
        )


def _is_the_operators(served: Catalog, name: str) -> bool:
    """Such a name would hide the catalogue's."""
    if served.find_configured(name):
        return True
    wanted = catalog.normal_name(name)
    found = (each.stored for each in served.entries() if catalog.normal_name(each.name) == wanted)
    return any(each and each.origin not in _OWN_ORIGINS for each in found)
