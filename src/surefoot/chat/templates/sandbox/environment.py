"""A Jinja environment in which all that a template does is charged to the budget in force."""

import functools
from collections.abc import Callable, Iterable, Mapping
from types import GenericAlias, MethodDescriptorType
from typing import Any

import jinja2
from jinja2.runtime import BlockReference, Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from surefoot.chat.templates.sandbox.budget import ITEM, current, in_hand, runaway
from surefoot.chat.templates.sandbox.costs import ChargingFormatter, charge_call, charge_operator
from surefoot.chat.templates.sandbox.rewriting import CHARGING_FILTERS, Charging, as_text

# Compiling takes seconds at this length, which is 15 times that of the longest published ones.
_LONGEST_SOURCE = 256 << 10
# Jinja's way into a call or a filter takes as long as this many nodes.
_STEPS_PER_CALL = 8

# These take as long for any value.
_FREE_FILTERS = frozenset(["length", "count", "default", "d", "first", "last"])
_FREE_TESTS = frozenset(
    "defined undefined none boolean false true integer float string mapping number sequence "  # noqa: SIM905
    "iterable callable sameas escaped".split()
)
# Other filters go through a text in Python, a character at a time.
_QUICK_FILTERS = frozenset(
    "trim upper lower capitalize string safe e escape forceescape replace tojson indent center "  # noqa: SIM905
    "format truncate int float".split()
)


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "-", "*", "/", "//", "**", "%"])

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        # Neither an optimizer nor a finalizer without a context, which would run expressions early.
        finalize = jinja2.pass_context(lambda _, value: as_text(value))
        super().__init__(optimized=False, finalize=finalize, **options)
        self.filters.update(filters)
        for name in self.filters.keys() - _FREE_FILTERS:
            is_quick = name in _QUICK_FILTERS
            self.filters[name] = _charged(name, self.filters[name], is_quick=is_quick)
        for name in self.tests.keys() - _FREE_TESTS:
            self.tests[name] = _charged(name, self.tests[name], is_quick=True)  # type: ignore[arg-type]
        self.filters.update(CHARGING_FILTERS)

    def bounded_template(self, source: str, globals: dict[str, Any]) -> jinja2.Template:
        if len(source) > _LONGEST_SOURCE:
            raise runaway(f"is longer than {_LONGEST_SOURCE:,} characters")
        tree = Charging().visit(self.parse(source))
        return self.from_string(tree.set_lineno(1).set_environment(self), globals)

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        """Jinja joins all output here: a template's, a macro's and a block's."""
        budget, texts, size = current(), [], 0
        for part in parts:
            texts.append(part)
            budget.expect(size := size + len(part))
        return budget.made("".join(texts))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        budget = current()
        budget.spend(_STEPS_PER_CALL + len(args))
        if isinstance(function, Macro | LoopContext | BlockReference | jinja2.Undefined):
            return super().call(context, function, *args, **kwargs)  # Their bodies pay.
        args = tuple(map(in_hand, args))
        named = {k: v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")}
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        if type(owner) is list and name == "append" and not all(type(a) is str for a in args):
            raise jinja2.TemplateRuntimeError("Only text can be appended to a list.")
        if isinstance(owner, str) and name in ("format", "format_map"):
            budget.read(owner)
            fields = args[0] if name == "format_map" and args else named
            ChargingFormatter(self).vformat(owner, args, fields)
        elif name == "join" and args:
            charge_call(name, args[0], [owner])
        else:
            charge_call(name, None if name == "get" else owner, [*args, *named.values()])
        return budget.made(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and type(left) is str is type(right):  # Most of a template's work.
            (budget := current()).expect(len(left) + len(right))
            return budget.made(left + right)
        if operator == "-":  # A dict's keys can subtract anything that iterates.
            left, right = in_hand(left), in_hand(right)
        charge_operator(operator, left, right)
        return current().made(self.binop_table[operator](left, right))

    def call_filter(self, name: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        """By name, as `map` does."""
        if current().read(name) and name in CHARGING_FILTERS:
            raise jinja2.TemplateRuntimeError(f"No filter named {name!r}.")
        return super().call_filter(name, value, *args, **kwargs)

    def getitem(self, obj: Any, argument: Any) -> Any:
        budget = current()
        budget.spend(1)
        if type(argument) is not int and (type(argument) is not str or len(argument) > ITEM):
            budget.read(argument)
        elif type(obj) is dict and argument in obj:
            return obj[argument]
        item = super().getitem(obj, argument)
        if type(obj) is not dict and type(obj) is not list:  # It was not measured with its owner.
            budget.read(item)
            if isinstance(item, GenericAlias):  # `dict[x]` would hide x from being measured.
                return self.undefined(obj=obj, name=argument)
        return item

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja refuses `message.clear()`, but not `dict.clear(message)`."""
        if type(obj) is list and attr in ("append", "pop"):  # Kimi's keeps a queue of ids.
            return not current().is_given(obj)
        is_unbound = type(value) is MethodDescriptorType
        return not is_unbound and super().is_safe_attribute(obj, attr, value)


def _charged(name: str, function: Callable[..., Any], *, is_quick: bool) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja then passes one of its own first.

    @functools.wraps(function)
    def charged(*args: Any, **kwargs: Any) -> Any:
        budget = current()
        subject, *others = map(in_hand, args[first:])
        # `replace` is charged by its first argument.
        kwargs = {key: in_hand(kwargs[key]) for key in sorted(kwargs, key="old".__ne__)}
        is_slow = isinstance(subject, str | bytes) and not is_quick
        budget.spend(_STEPS_PER_CALL + (len(subject) if is_slow else 0))
        charge_call(name, subject, [*others, *kwargs.values()])
        return budget.made(function(*args[:first], subject, *others, **kwargs))

    return charged
