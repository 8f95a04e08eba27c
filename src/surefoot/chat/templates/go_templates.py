"""Translates the Go template of an Ollama Modelfile into Jinja, which then runs in the sandbox.

A template that names `.Messages` is run once. Any other is run for each exchange, with `.System`,
`.Prompt` and `.Response`, and the last time only as far as `.Response`.
"""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterator

from surefoot.errors import ChatTemplateError
from surefoot.util.interrupts import reraise_interrupt

_LONGEST = 64 << 10

_STRING = r'"(?:\\.|[^"\\])*"|`[^`]*`'
_ACTION = re.compile(
    rf'\{{\{{(-\s)?(?:\s*/\*.*?\*/\s*?|((?:{_STRING}|[^"`{{])*?))(\s-)?\}}\}}', re.DOTALL
)
_TOKEN = re.compile(rf"{_STRING}|-?\d+|(?:\$\w*|\))(?:\.\w+)*|(?:\.\w+)+|\w+|:=|\S", re.DOTALL)
_SPACE = " \t\r\n"

# Other fields are the keys of OpenAI's shapes, capitalised.
_KEYS = {
    "Thinking": "reasoning_content",
    "ToolCalls": "tool_calls",
    "ToolCallID": "tool_call_id",
    "ToolName": "name",
}
_CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
_COMPARISONS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_JSON = "tojson(separators=(',', ':'))"

# Neighbouring messages of one role are joined, as Ollama joins them.
_OPENING = (
    "{% set ns = namespace(turns=[], system='', prompt='', response='') %}"
    "{% for m in messages %}{% set last = ns.turns[-1] if ns.turns else {} %}"
    "{% if last.role == m.role != 'tool' and not (last.tool_calls or m.tool_calls) %}"
    "{% set ns.turns = ns.turns[:-1] + [dict(last, content=last.content ~ '\\n\\n' ~ m.content)] %}"
    "{% else %}{% set ns.turns = ns.turns + [m] %}{% endif %}{% endfor %}"
    "{% set options = {'think': enable_thinking | default(false), "
    "'isthinkset': enable_thinking is defined, 'thinklevel': reasoning_effort | default('')} %}"
    f"{{% macro shown(v) %}}{{{{ v if v is string else v | {_JSON} }}}}{{% endmacro %}}"
)
_ONCE = (
    "{% set system = messages | selectattr('role', 'eq', 'system') | join('\\n\\n', 'content') %}"
    "{{ run(dict(options, system=system, messages=ns.turns, tools=tools or []), false) }}"
)
_EXCHANGE = "dict(options, system=ns.system, prompt=ns.prompt, response=ns.response)"
_FOR_EACH_EXCHANGE = (
    "{% for m in ns.turns %}"
    "{% if (m.role == 'system' and ns.prompt) or (m.role != 'assistant' and ns.response) %}"
    f"{{{{ run({_EXCHANGE}, false) }}}}"
    "{% set ns.system = '' %}{% set ns.prompt = '' %}{% set ns.response = '' %}{% endif %}"
    "{% if m.role == 'system' %}{% set ns.system = m.content %}"
    "{% elif m.role == 'user' %}{% set ns.prompt = m.content %}"
    "{% elif m.role == 'assistant' %}{% set ns.response = m.content %}{% endif %}"
    f"{{% endfor %}}{{{{ run({_EXCHANGE}, true) }}}}"
)


def as_jinja(source: str) -> str:
    if len(source) > _LONGEST:
        raise _untranslatable(f"it is longer than {_LONGEST:,} characters")
    actions = " ".join(match[2] or "" for match in _ACTION.finditer(source))
    is_run_once = re.search(r"\.Messages\b", actions) is not None
    if not is_run_once and not re.search(r"\.Response\b", actions):
        source += "{{ .Response }}"
    try:
        body = _Translator().translate(source)
    except (LookupError, TypeError, ValueError, RecursionError):
        reraise_interrupt()
        raise _untranslatable("its syntax is faulty, or too unusual") from None
    run = f"{{% macro run(root, is_last) %}}{body}{{% endmacro %}}"
    return _OPENING + run + (_ONCE if is_run_once else _FOR_EACH_EXCHANGE)


def literal_text(source: str) -> str:
    """All that is not within an action."""
    return _ACTION.sub(" ", source[:_LONGEST])


def _pieces(source: str) -> Iterator[tuple[str, deque[str]]]:
    """Each text, trimmed as the actions beside it ask, and the tokens of the action after it."""
    start, trims_start = 0, False
    for match in itertools.chain(_ACTION.finditer(source), [None]):
        text = source[start : match.start() if match else None]
        if "{{" in text:
            raise ValueError
        text = text.lstrip(_SPACE) if trims_start else text
        if not match:
            yield text, deque()
            return
        yield text.rstrip(_SPACE) if match[1] else text, deque(_TOKEN.findall(match[2] or ""))
        start, trims_start = match.end(), bool(match[3])


class _Block:
    def __init__(self, dot: str, outer_dot: str, ending: str) -> None:
        self.dot, self.outer_dot, self.ending = dot, outer_dot, ending
        self.variables: dict[str, str] = {}


class _Translator:
    def __init__(self) -> None:
        self._blocks = [_Block("root", "root", "")]
        self._blocks[0].variables["$"] = "root"
        self._names = (f"v{number}" for number in itertools.count())
        self._is_past_response = False

    def translate(self, source: str) -> str:
        parts = []
        for text, tokens in _pieces(source):
            parts.append(self._output(_quoted(text)) if text else "")
            names_response = any(token in (".Response", "$.Response") for token in tokens)
            parts.append(self._action(tokens) if tokens else "")
            if tokens:
                raise ValueError
            self._is_past_response |= names_response
        if len(self._blocks) != 1:
            raise ValueError
        return "".join(parts)

    def _output(self, expression: str) -> str:
        condition = " if not is_last" if self._is_past_response else ""
        return f"{{{{ {expression}{condition} }}}}"

    def _action(self, tokens: deque[str]) -> str:
        if tokens[0] not in ("if", "with", "range", "else", "end", "break", "continue"):
            if len(tokens) > 1 and tokens[1] in (":=", "="):
                return self._assignment(tokens)[0]
            return self._output(f"shown({self._pipeline(tokens)})")
        match keyword := tokens.popleft():
            case "if" | "with":
                return self._condition(keyword, tokens)
            case "range":
                return self._loop(tokens)
            case "else":
                return self._otherwise(tokens)
            case "end":
                return self._blocks.pop().ending
        return f"{{% {keyword} %}}"

    def _condition(self, keyword: str, tokens: deque[str]) -> str:
        outer = self._blocks[-1].dot
        self._blocks.append(block := _Block(outer, outer, "{% endif %}"))
        if len(tokens) > 1 and tokens[1] in (":=", "="):
            code, value = self._assignment(tokens)
        else:
            code = f"{{% set {(value := next(self._names))} = {self._pipeline(tokens)} %}}"
        block.dot = value if keyword == "with" else outer
        return f"{code}{{% if {value} %}}"

    def _otherwise(self, tokens: deque[str]) -> str:
        """`else if` is a block within the `else`, which one `end` closes with it."""
        block = self._blocks[-1]
        block.dot = block.outer_dot
        if not tokens:
            return "{% else %}"
        code = self._condition(tokens.popleft(), tokens)
        inner = self._blocks.pop()
        inner.ending += block.ending
        inner.variables = block.variables | inner.variables
        self._blocks[-1] = inner
        return "{% else %}" + code

    def _loop(self, tokens: deque[str]) -> str:
        declared = []
        while len(tokens) > 1 and tokens[1] in (",", ":="):
            declared.append(tokens.popleft())
            tokens.popleft()
        whole, item = next(self._names), next(self._names)
        code = f"{{% set {whole} = {self._pipeline(tokens)} %}}{{% for {item} in {whole} %}}"
        key = f"{item} if {whole} is mapping else loop.index0"
        value = f"{whole}[{item}] if {whole} is mapping else {item}"
        self._blocks.append(_Block(dot := next(self._names), self._blocks[-1].dot, "{% endfor %}"))
        code += f"{{% set {dot} = {value} %}}"
        for name, expression in zip(reversed(declared), (dot, key), strict=False):
            code += f"{{% set {self._declare(name)} = {expression} %}}"
        return code

    def _assignment(self, tokens: deque[str]) -> tuple[str, str]:
        """The code, and the variable."""
        name, operator = tokens.popleft(), tokens.popleft()
        value = self._pipeline(tokens)
        variable = self._declare(name) if operator == ":=" else self._variable(name)
        return f"{{% set {variable} = {value} %}}", variable

    def _declare(self, name: str) -> str:
        """In the namespace, since Jinja's own variables cannot be changed from within a loop."""
        self._blocks[-1].variables[name] = variable = f"ns.{next(self._names)}"
        return variable

    def _variable(self, name: str) -> str:
        return [block.variables[name] for block in self._blocks if name in block.variables][-1]

    def _pipeline(self, tokens: deque[str]) -> str:
        value = self._command(tokens, [])
        while tokens and tokens[0] == "|":
            tokens.popleft()
            value = self._command(tokens, [value])
        return value

    def _command(self, tokens: deque[str], piped: list[str]) -> str:
        if not tokens[0].isidentifier() or tokens[0] in _CONSTANTS:
            return self._operand(tokens)
        name, arguments = tokens.popleft(), []
        while tokens and tokens[0] != "|" and not tokens[0].startswith(")"):
            arguments.append(self._operand(tokens))
        return _called(name, arguments + piped)

    def _operand(self, tokens: deque[str]) -> str:
        token = tokens.popleft()
        if token == "(":
            value = self._pipeline(tokens)
            return _with_fields(value, tokens.popleft())
        if token.startswith("$"):
            return _with_fields(self._variable(token.partition(".")[0]), token)
        if token.startswith("."):
            return _with_fields(self._blocks[-1].dot, token.rstrip("."))
        if token.startswith(('"', "`")):
            return _quoted(token[1:-1] if token[0] == "`" else json.loads(token))
        if token.isidentifier():
            return _CONSTANTS.get(token) or _called(token, [])
        return str(int(token))


def _called(name: str, arguments: list[str]) -> str:
    match name, arguments:
        case "eq", [value, *others]:
            code = " or ".join(f"{value} == {other}" for other in others)
        case "ne" | "lt" | "le" | "gt" | "ge", [left, right]:
            code = f"{left} {_COMPARISONS[name]} {right}"
        case "and" | "or", [_, *_]:
            code = f" {name} ".join(arguments)
        case "not", [value]:
            code = f"not {value}"
        case "len", [value]:
            code = f"{value} | length"
        case "index", [value, *keys]:
            code = value + "".join(f"[{key}]" for key in keys)
        case "slice", [value, start, *end]:
            code = f"{value}[{start}:{end[0] if end else ''}]"
        case "json", [value]:
            code = f"{value} | {_JSON}"
        case "print", [_, *_]:
            code = " ~ ".join(f"shown({value})" for value in arguments)
        case "printf", [form, *values]:
            shown = "".join(f"shown({value})," for value in values)
            code = f"{form}.replace('%v', '%s').replace('%d', '%s') % ({shown})"
        case "currentDate" | "yesterdayDate", _:
            code = f"strftime_{'now' if name == 'currentDate' else 'yesterday'}('%Y-%m-%d')"
        case _:  # Only if it is reached: most such are for tools, or for filling in code.
            reason = f"the Go function {name} is not supported with {len(arguments)} arguments"
            code = f"raise_exception({_quoted(reason)})"
    return f"({code})"


def _with_fields(value: str, token: str) -> str:
    for field in token.split(".")[1:]:
        value = f"({value} or {{}}).get({_quoted(_KEYS.get(field, field.lower()))}, '')"
    return value


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _untranslatable(reason: str) -> ChatTemplateError:
    return ChatTemplateError(f"its Go template cannot be run here, because {reason}")
