"""Caches of states, in which a prompt finds the one that it shares most with."""

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from surefoot.state import aliases
from surefoot.state.identity import IDENTITY_BYTES, ModelIdentity
from surefoot.state.llama_state import LlamaState, identity_of, token_bytes, with_identity
from surefoot.util.checks import whole_number
from surefoot.util.interrupts import suppress

DEFAULT_CAPACITY = 2 << 30

# Loading a token's cache is hundreds of times quicker than evaluating it, but not free: a long
# state is not worth loading for a few tokens.
_MOST_LOADED_PER_TOKEN_SAVED = 64


class BaseLlamaCache(abc.ABC):
    """Keys are lists of token ids. Looking one up finds the longest common prefix.

    In a request's key, the rows of a picture are negative numbers that tell it from any other.
    """

    def __init__(self, capacity_bytes: int = DEFAULT_CAPACITY) -> None:
        self.capacity_bytes = whole_number("capacity_bytes", capacity_bytes, 0, 2**63 - 1)

    @property
    @abc.abstractmethod
    def cache_size(self) -> int:
        """In bytes."""

    @abc.abstractmethod
    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        """Raises `KeyError` if no entry starts as `key` does."""

    @abc.abstractmethod
    def __contains__(self, key: Sequence[int]) -> bool: ...

    @abc.abstractmethod
    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None: ...

    def _lookup(self, tokens: list[int], identity: ModelIdentity, known: int) -> LlamaState | None:
        """For the model with that identity, which has the first `known` tokens cached already."""
        with suppress(KeyError):
            state = self[tokens]
            if isinstance(state, LlamaState) and identity.fits(identity_of(state), may_wait=False):
                return state
        return None

    def _meet(self, identity: ModelIdentity) -> None:  # noqa: B027
        """Before each of that model's requests."""

    def _keep(
        self, tokens: list[int], identity: ModelIdentity, state_of: Callable[[bytes], LlamaState]
    ) -> None:
        self[tokens] = state_of(identity.digest())


class KeyedCache(BaseLlamaCache):
    """Files each state under its model's identity and then its tokens, so models can share it."""

    _outlives_process = False

    def __getitem__(self, key: Sequence[int]) -> LlamaState:
        aliases.refile_now(self)
        if (state := self._first_whole(self._matches(key))) is None:
            raise KeyError("No cached state starts as these tokens do")
        return state

    def __contains__(self, key: Sequence[int]) -> bool:
        return bool(self._matches(key))

    def __setitem__(self, key: Sequence[int], value: LlamaState) -> None:
        self._write(identity_of(value) + token_bytes(key), value)

    def _lookup(self, tokens: list[int], identity: ModelIdentity, known: int) -> LlamaState | None:
        fits = functools.cache(functools.partial(identity.fits, may_wait=False))
        return self._first_whole(
            (shared, name)
            for shared, name in self._matches(tokens)
            if (shared - known) * _MOST_LOADED_PER_TOKEN_SAVED >= len(name) // 4
            and fits(name[:IDENTITY_BYTES])
        )

    def _keep(
        self, tokens: list[int], identity: ModelIdentity, state_of: Callable[[bytes], LlamaState]
    ) -> None:
        """No reply waits for a model's files to be hashed."""
        digest = identity.digest_at_hand()
        self[tokens] = state_of(digest or identity.alias)
        if digest is None:
            aliases.refile_later(self, identity.alias + token_bytes(tokens), identity)

    def _refile(self, name: bytes, owner: bytes) -> None:
        if not name.startswith(owner) and (state := self._read(name)):
            self._delete(name)
            self._write(owner + name[IDENTITY_BYTES:], with_identity(state, owner))

    def _matches(self, tokens: Sequence[int]) -> list[tuple[int, bytes]]:
        """Each entry's common prefix and name. The best is first: most shared, then shortest."""
        wanted, matches = np.asarray(tokens, "<i4"), []
        for name in self._names():
            count = min(len(wanted), (len(name) - IDENTITY_BYTES) // 4)
            if count > 0:
                differs = np.frombuffer(name, "<i4", count, IDENTITY_BYTES) != wanted[:count]
                matches.append((int(differs.argmax()) if differs.any() else count, name))
        matches.sort(key=lambda match: (-match[0], len(match[1])))
        return [match for match in matches if match[0]]

    def _first_whole(self, matches: Iterable[tuple[int, bytes]]) -> LlamaState | None:
        return next(filter(None, (self._read(name) for _, name in matches)), None)

    @abc.abstractmethod
    def _names(self) -> list[bytes]: ...

    @abc.abstractmethod
    def _read(self, name: bytes) -> LlamaState | None:
        """None if it is damaged, or has gone since it was listed."""

    @abc.abstractmethod
    def _write(self, name: bytes, state: LlamaState) -> None: ...

    @abc.abstractmethod
    def _delete(self, name: bytes) -> None: ...


class LlamaRAMCache(KeyedCache):
    """Drops the least recently used states once it is over its capacity."""

    def __init__(self, capacity_bytes: int = DEFAULT_CAPACITY) -> None:
        super().__init__(capacity_bytes)
        # Oldest use first. Each operation on it is atomic, so no lock can be lost in a fork.
        self._states: dict[bytes, LlamaState] = {}

    def __getstate__(self) -> dict[str, Any]:
        aliases.refile_now(self)
        return vars(self)

    @property
    def cache_size(self) -> int:
        return sum(map(_size, list(self._states.values())))

    def _names(self) -> list[bytes]:
        return list(self._states)

    def _read(self, name: bytes) -> LlamaState | None:
        if (state := self._states.pop(name, None)) is not None:
            self._states[name] = state
        return state

    def _write(self, name: bytes, state: LlamaState) -> None:
        if _size(state) > self.capacity_bytes:
            return
        self._states.pop(name, None)
        self._states[name] = state
        excess = self.cache_size - self.capacity_bytes
        for oldest in self._names():
            if excess <= 0:
                break
            with suppress(KeyError):
                excess -= _size(self._states.pop(oldest))

    def _delete(self, name: bytes) -> None:
        self._states.pop(name, None)


def _size(state: LlamaState) -> int:
    return state.llama_state_size + np.asarray(state.scores).nbytes
