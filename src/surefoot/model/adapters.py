"""The LoRA adapters that a loaded model holds."""

from dataclasses import replace
from pathlib import Path

from surefoot.errors import InvalidArgumentError
from surefoot.model.adapter_choice import LoraAdapter, LoraChoice, find, set_of
from surefoot.native.context import AdapterSet
from surefoot.scheduler.scheduler import Scheduler
from surefoot.state.digests import HeldFile
from surefoot.state.identity import ModelIdentity
from surefoot.store.adapters import adapter_file, adapter_name, lasting_name
from surefoot.store.opening import open_model_file


class Adapters:
    """Each change is made between steps, and so by one thread at a time."""

    def __init__(
        self, scheduler: Scheduler, model: Path, identity: ModelIdentity, first: LoraAdapter | None
    ) -> None:
        """`first` was loaded with the model, and is part of its `identity`."""
        self._scheduler, self._model, self._identity = scheduler, model, identity
        self._held: dict[int, tuple[LoraAdapter, HeldFile]] = {}
        if first:
            path = lasting_name(first.path)
            self._held[first.id] = replace(first, path=path), identity.adapter_files[0]
            scheduler.adapters = scheduler.default.adapters = ((first.id, first.scale),)

    def listed(self) -> list[LoraAdapter]:
        scales = dict(self._scheduler.adapters)
        held = self._held.copy()
        return [replace(adapter, scale=scales.get(id, 0.0)) for id, (adapter, _) in held.items()]

    def load(self, path: str, name: str | None = None) -> LoraAdapter:
        """It is off until it is chosen."""
        found = adapter_file(path, self._model).absolute()
        name = adapter_name(path) if name is None else name
        if not isinstance(name, str) or not name:
            raise InvalidArgumentError(f"An adapter's name must be some text, not {name!r}")

        def add() -> LoraAdapter:
            if any(each.name == name for each in self.listed()):
                raise InvalidArgumentError(
                    f"An adapter named {name!r} is loaded already: give this one another name"
                )
            with open_model_file(found) as file:
                held = HeldFile(found)
                id = self._scheduler.with_failover(lambda: context.add_adapter(file))
            self._held[id] = LoraAdapter(id, name, lasting_name(path), 0.0), held
            return self._held[id][0]

        context = self._scheduler.context
        return self._scheduler.between_steps(add)

    def unload(self, key: str | int) -> None:
        """Calls that still use it fail."""
        scheduler = self._scheduler

        def remove() -> None:
            id = find(key, self.listed()).id
            scheduler.remove_adapter(id)
            del self._held[id]

        scheduler.between_steps(remove)

    def choose(self, choice: LoraChoice) -> None:
        """For later calls that make no choice of their own."""

        def choose() -> None:
            self._scheduler.adapters = set_of(choice, self.listed())

        self._scheduler.between_steps(choose)

    def set_for(self, choice: LoraChoice | None) -> AdapterSet:
        return self._scheduler.adapters if choice is None else set_of(choice, self.listed())

    def holds(self, adapters: AdapterSet) -> bool:
        return all(id in self._held for id, _ in adapters)

    def identity(self, adapters: AdapterSet) -> ModelIdentity:
        held = self._held.copy()
        if any(id not in held for id, _ in adapters):
            raise InvalidArgumentError("An adapter that the call uses is no longer loaded")
        return self._identity.with_adapters([(held[id][1], scale) for id, scale in adapters])

    def sketch(self) -> bytes:
        """Of the model's files, and those of all its adapters."""
        return self.identity(tuple((id, 0) for id in self._held)).sketch()
