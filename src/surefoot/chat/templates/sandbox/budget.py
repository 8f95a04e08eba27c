"""What one rendering may use. Work is counted, so a template fails alike on every machine."""

import sys
from collections.abc import Iterator, Mapping, Set, Sized, ValuesView
from contextlib import contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any, TypeVar

from jinja2.utils import Namespace

from surefoot.errors import ChatTemplateError

_T = TypeVar("_T")

# A step is about one node of the template. A value's size is its characters, and this many for
# each item within it. Reading that many takes a step.
ITEM = 32
_COPIED_BYTES_PER_STEP = 256

# Under a second. The longest published templates take some thousands for a short conversation.
_BASE_STEPS = 1_000_000
_STEPS_PER_SIZE = 32
# For each message, the templates of Gemma 4 and gpt-oss go through all the others.
_STEPS_PER_PAIR_OF_MESSAGES = 100
MOST_STEPS_FOR_PAIRS = 32_000_000
_BASE_SIZE = 2 << 20
_GROWTH = 8  # JSON can spell a character with six.
_HELD_BYTES_PER_SIZE = 32  # Eight of the largest texts, at four bytes to a character.
MOST_BITS = 1024

_CONTAINERS = (list, tuple, Mapping, Set, ValuesView)

_current: ContextVar["Budget"] = ContextVar("budget")
current = _current.get


class Budget:
    """It grows in proportion to what the template is given."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._given_sizes: dict[int, int] = {}  # By id. These neither change nor go away.
        self._is_measuring_given = True
        given = sum(self._size(value, sys.maxsize) for value in variables.values())
        self._is_measuring_given = False
        messages = variables.get("messages")
        pairs = len(messages) ** 2 if isinstance(messages, Sized) else 0
        for_pairs = min(_STEPS_PER_PAIR_OF_MESSAGES * pairs, MOST_STEPS_FOR_PAIRS)
        self._allowance = _BASE_STEPS + _STEPS_PER_SIZE * given + for_pairs
        self.spent = 0
        self._largest = _BASE_SIZE + _GROWTH * given
        self._made: list[object] = []
        self._made_bytes = 0

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def is_given(self, value: object) -> bool:
        return id(value) in self._given_sizes

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._allowance:
            raise runaway(f"takes more than {self._allowance:,} steps")

    def expect(self, size: int) -> None:
        """Before something of that size is made."""
        if size > self._largest:
            raise runaway(f"makes a text or a list of more than {self._largest:,} characters")

    def read(self, value: object) -> int:
        """Before a value is gone through, with all that is within it. Gives its size."""
        size = len(value) if type(value) is str else self._size(value, self._largest)
        self.expect(size)
        self.spend(size // ITEM)
        return size

    def made(self, value: _T) -> _T:
        if isinstance(value, int):
            check_bits(value.bit_length())
        elif (size := sys.getsizeof(value)) > _COPIED_BYTES_PER_STEP:
            self.spend(size // _COPIED_BYTES_PER_STEP)
            self._made.append(value)
            self._made_bytes += size
            if self._made_bytes > 2 * _HELD_BYTES_PER_SIZE * self._largest:
                self._check_held()
        return value

    def _check_held(self) -> None:
        """Only what the template still refers to counts, as some copy their text at every turn."""
        made = [object(), *{id(value): value for value in self._made}.values()]
        self._made = []
        counts = [sys.getrefcount(value) for value in made]
        self._made = [value for value, count in zip(made, counts, strict=True) if count > counts[0]]
        self._made_bytes = sum(map(sys.getsizeof, self._made))
        if self._made_bytes > (most := _HELD_BYTES_PER_SIZE * self._largest):
            raise runaway(f"holds more than {most:,} bytes")

    def _size(self, value: Any, room: int) -> int:
        """Stops once past `room`, since a list that holds another twice doubles at no cost."""
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return value.bit_length() // 3
        if (known := self._given_sizes.get(id(value))) is not None:
            return known
        if isinstance(value, range):
            return len(value) * (ITEM + self._size(value.stop, room))
        if isinstance(value, MethodType):  # It prints with its owner.
            return self._size(value.__self__, room)
        if isinstance(value, Namespace):
            value = value._Namespace__attrs
        if not isinstance(value, _CONTAINERS):
            return 0
        size = 0
        for item in [*value, *value.values()] if isinstance(value, Mapping) else value:
            size += ITEM
            size += len(item) if type(item) is str else self._size(item, room - size)
            if size > room:
                break
        if self._is_measuring_given and type(value) in (list, dict):
            self._given_sizes[id(value)] = size
        return size


def in_hand(value: Any) -> Any:
    """What a lazy filter or a loop will give cannot be measured."""
    is_lazy = type(value) is not str and isinstance(value, Iterator)
    return current().made(list(value)) if is_lazy else value


def check_bits(count: int) -> None:
    if count > MOST_BITS:
        raise runaway(f"makes a number of more than {MOST_BITS} bits")


def runaway(what: str) -> ChatTemplateError:
    return ChatTemplateError(
        f"The model's chat template was stopped, because it {what}. It is broken or hostile: "
        "pass a chat_format or a chat_handler in its place, or get the model from another source"
    )
