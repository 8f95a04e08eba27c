"""A model's template cannot reach Python, or use time or memory without bound."""

import json
import tracemalloc

import jinja2.sandbox
import pytest

from support.shared_data import TEMPLATES, published_template
from surefoot.chat.templates.sandbox import budget
from surefoot.chat.templates.template import ChatTemplate, _to_json
from surefoot.errors import ChatTemplateError

HI = [{"role": "user", "content": "Hi"}]
HUGE = 10**11


def render(source, messages=HI, **variables):
    return ChatTemplate(source, bos_token="<s>", eos_token="</s>").render(messages, **variables)


def repeated(body, start="''", times=200):
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% for _ in range({times}) %}}{body}{{% endfor %}}"
    )


def forever(body):
    return f"{{% for _ in range(99999) %}}{{% for _ in range(99999) %}}{body}" + "{% endfor %}" * 2


# `ns.x` is then small in memory, but has 2 ** 60 items when it is gone through.
DOUBLED = repeated("{% set ns.x = (ns.x, ns.x) %}", times=60)
TEXT = "{% set text = 'a ' * 9000 %}"

ESCAPES = [
    "messages.__class__.__mro__",
    "''.__class__.__base__.__subclasses__()",
    "raise_exception.__globals__.keys()",
    "strftime_now['__globals__'].keys()",
    "(lipsum | attr('__globals__')).keys()",
    "cycler.__init__.__globals__",
    "self.__init__.__globals__",
    "self._TemplateReference__context.environment",
    "namespace.mro()",
    "namespace()._Namespace__attrs.keys()",
    "'{0.__class__.__mro__}'.format(messages)",
    "('{0.__class__.__mro__}' | attr('format'))(messages)",
    "'{m.__class__.__mro__}'.format_map({'m': messages})",
    "messages | map(attribute='__class__.__mro__') | list",
    "(messages | select).gi_frame.f_globals",
    "messages.append(1)",
    "messages[0].update(role='system')",
    "(messages | attr('pop'))()",
    "dict.clear(messages[0])",
    "dict.update(messages[0], role='system')",
    "(dict | attr('clear'))(messages[0])",
    "[-1e99] | map('charge _spend') | list",
]

RUNAWAYS = {
    "nested loops": forever(""),
    "a loop's test": "{% for _ in range(99999) %}{% for _ in range(99999) if false %}{% endfor %}"
    "{% endfor %}",
    "a recursive macro": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}"
    "{% endmacro %}{{ f(40) }}",
    "a recursive loop": "{% for _ in 'ab' recursive %}{% if loop.depth < 40 %}{{ loop('ab') }}"
    "{% endif %}{% endfor %}",
    "blocks": "".join(
        f"{{% block b{n} %}}{{{{ self.b{n + 1}() }}}}{{{{ self.b{n + 1}() }}}}{{% endblock %}}"
        for n in range(30)
    )
    + "{% block b30 %}{% endblock %}",
    "output": forever("x" * 5000),
    "a block's output": "{% set x %}" + forever("x" * 5000) + "{% endset %}",
    "doubling by +": repeated("{% set ns.x = ns.x + ns.x %}", "'a'"),
    "doubling by ~": repeated("{% set ns.x = ns.x ~ ns.x %}", "'a'"),
    "doubling a list": repeated("{% set ns.x = ns.x + ns.x %}", "[1]"),
    "doubling in a block": repeated("{% set ns.x %}{{ ns.x }}{{ ns.x }}.{% endset %}"),
    "escaping again": repeated("{% set ns.x = ns.x | tojson %}"),
    "squaring": repeated("{% set ns.x = ns.x * ns.x %}", "3"),
    "hoarding": TEXT + repeated("{% set ns.x = [ns.x, text + '.'] %}", times=99999),
    "hoarding slices": TEXT + repeated("{% set ns.x = [ns.x, text[1:]] %}", times=99999),
    "searching": TEXT + forever("{% if 'b' in text %}{% endif %}"),
    "spreading": "{% macro f() %}{{ varargs[0] }}{% endmacro %}" + forever("{{ f(*loop) }}"),
    "a long source": "{{ 1 }}" * 50_000,
}
RUNAWAYS |= {
    expression: f"{TEXT}{{{{ {expression} }}}}"
    for expression in [
        f"'a' * {HUGE}", f"{HUGE} * [1]", f"'a'.encode() * {HUGE}", "9 ** (9 ** 11)",
        f"'%{HUGE}d' % 1", f"'%.{HUGE}f' % 1", f"'%*d' % ({HUGE}, 1)",
        f"'%((a)){HUGE}d' % {{'(a)': 1}}", "'%(a)s' * 900 % {'a': text}",
        f"'%{HUGE}d' | format(1)", f"'%{HUGE}d' is odd", f"'%{HUGE}d' is divisibleby 1",
        f"'{{:{HUGE}}}'.format(1)", "'{:{}{}}'.format(1, '999999', '99999')",
        "('{0}' * 900).format(text)", "('{a}' * 900).format_map({'a': text})",
        f"'a' | center({HUGE})", f"'a' | center(width={HUGE})", f"'a'.ljust({HUGE})",
        f"'a'.rjust({HUGE})", f"'a'.zfill({HUGE})", f"'\\t'.expandtabs({HUGE})",
        f"['a'] | map('center', {HUGE}) | list", f"(1).to_bytes({HUGE}, 'big')",
        f"'a' | indent({HUGE})", "('\\n' * 900) | indent(text, blank=true)",
        "range(900) | join(text)", "text.join(text)", "text.join(range(900) | map('string'))",
        "text.replace('a', text)", "text | replace(new=text, old='')",
        "text.translate({97: text})", "text | wordwrap(1, wrapstring=text)",
        f"[1] | tojson(indent={HUGE})", "range(900) | list | tojson(separators=(text, ''))",
        f"[1] | batch({HUGE}, 0) | list", f"[1] | slice({HUGE}) | list", f"1 | round(-{HUGE})",
        f"lipsum({HUGE})", "strftime_now('%999Y' * 9000)", "text | urlize", "text | pprint",
        "text.encode('punycode')", "text.strip(text)",
    ]
}  # fmt: skip
RUNAWAYS |= {
    f"doubled: {use}": DOUBLED + f"{{{{ {use} }}}}"
    for use in [
        "ns.x", "ns", "ns.x ~ ''", "ns.x | string", "ns.x | tojson", "ns.x == ns.x[0]",
        "ns.x in {}", "{ns.x: 1} | length", "{}[ns.x]", "{}.get(ns.x)", "'%s' % ns",
        "'{0.x}'.format(ns)", "ns.x is lower", "[ns] | join(attribute='x')",
        "raise_exception(ns.x)", "{}.keys() - [ns.x]",
    ]
}  # fmt: skip
RUNAWAYS["doubled, within a loop"] = (
    DOUBLED + "{% for _ in [ns.x, 1] %}{{ [loop] | join(attribute='previtem') }}{% endfor %}"
)


@pytest.mark.parametrize("expression", ESCAPES)
def test_python_and_the_callers_data_are_out_of_reach(expression):
    messages = [dict(HI[0])]
    with pytest.raises(ChatTemplateError, match=r"unsafe|not safely|No filter"):
        render(f"{{{{ {expression} }}}}", messages)
    assert messages == HI


@pytest.mark.parametrize("tag", ["include PATH", "extends PATH", "import PATH as x"])
def test_files_are_out_of_reach(tag, tmp_path):
    (path := tmp_path / "private.txt").write_text("private")
    with pytest.raises(ChatTemplateError, match="no loader"):
        render("{% " + tag.replace("PATH", repr(str(path))) + " %}")


@pytest.mark.parametrize("scale", [64, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_template_that_would_run_on_is_stopped(name, scale, monkeypatch):
    """The quick run scales the limits down. A few of these fit within the real ones."""
    for limit in ("_BASE_STEPS", "_BASE_SIZE"):
        monkeypatch.setattr(budget, limit, getattr(budget, limit) // scale)
    source = RUNAWAYS[name].replace("* 9000 %}", f"* {9000 if scale > 1 else 600_000} %}}")
    tracemalloc.start()
    try:
        with pytest.raises(ChatTemplateError, match=r"was stopped, because it .* chat_format"):
            render(source)
        assert tracemalloc.get_traced_memory()[1] < (8 << 20) + (160 << 20) // scale
    finally:
        tracemalloc.stop()


def test_a_type_cannot_be_made_to_hold_values():
    assert render(repeated("{% set ns.x = dict[ns.x, ns.x] %}") + "{{ ns.x }}") == ""


def test_what_is_held_is_bounded_even_where_many_steps_are_allowed(monkeypatch):
    monkeypatch.setattr(budget, "_BASE_SIZE", 1 << 15)
    with pytest.raises(ChatTemplateError, match="holds more than"):
        render(RUNAWAYS["hoarding"])
    assert render(TEXT + repeated("{% set ns.x = text + '.' %}", times=500)) == ""


@pytest.mark.parametrize(
    "source",
    [
        "{% autoescape 9 ** (9 ** 11) %}{% endautoescape %}",
        f"{{% autoescape 'a' | center({HUGE}) %}}{{% endautoescape %}}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "{{ 1" + " + 1" * 5000 + " }}",
        "{% if 1 %}" * 200 + "{% endif %}" * 200,
        "{{ " + "9" * 9000 + " * 2 }}",
        repeated("{% set ns.x = (ns.x,) %}", times=5000) + "{{ {ns.x: 1} | length }}",
        "{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}",
    ],
    ids=range(8),
)
def test_the_limits_of_python_itself_give_the_same_error(source):
    with pytest.raises(ChatTemplateError):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ '%5.1f|%s' % (1, 'a') }}{{ '%(a)03d' % {'a': 1} }}{{ '%s-%s' | format(1, 2) }}",
        "{{ '{:>{}}{a!r}'.format(1, 4, a='é') }}{{ '{role}'.format_map(messages[0]) }}",
        "{{ 2 ** 10 }}{{ 2 ** -1 }}{{ 7 // 2 }}{{ 7 % 2 }}{{ '-' * 3 }}{{ [1] * 2 + [3] }}",
        "{{ 1 ~ none ~ [2] ~ missing }}{{ 1 < 2 < 3 }}{{ 'a' in 'ab' in ['ab'] }}{{ {1: 2}[1] }}",
        "{{ 'a\\nb' | indent(2, true) }}{{ 'a' | center(5) }}{{ 'a b c' | wordwrap(3) | title }}",
        "{{ messages | map(attribute='role') | select('ne', 'x') | map('upper') | join(', ') }}",
        "{{ messages | selectattr('role', 'eq', 'x') | first is defined }}{{ 'ab'[::-1] }}",
        "{{ range(5) | batch(2, 0) | sum(start=[]) }}{{ 1.26 | round(1) }}{{ messages | pprint }}",
        "{{ ', '.join(messages[0] | reverse) }}{{ 'aXa' | replace('a', '', 1) }}{{ 3 is odd }}",
        "{% for a in [[1], []] recursive %}{{ loop.depth }}{{ loop(a) if a is iterable }}"
        "{% else %}-{% endfor %}",
        "{% for n in range(9) if n is even %}{{ loop.cycle('a', 'b') }}{{ loop.length }}"
        "{{ loop.last }}{% endfor %}",
        "{% macro f(a=1) %}{{ caller(a) }}{{ kwargs }}{% endmacro %}"
        "{% call(b) f(*[2], **{'c': 3}) %}{{ b }}{% endcall %}",
        "{% filter upper %}a{{ 1 }}{% endfilter %}{% set x | trim %} b {% endset %}{{ x }}",
        "{% autoescape true %}<{{ '<' ~ (messages | safe) }}{{ ['<'] }}{% endautoescape %}",
        "{{ messages[0].keys() - ['role'] }}{{ 'é'.encode('utf-8') | length }}{{ dict(a=1) }}",
    ],
    ids=range(15),
)
def test_charging_changes_no_result(source):
    plain = jinja2.sandbox.ImmutableSandboxedEnvironment()
    plain.filters["tojson"] = _to_json
    assert render(source) == plain.from_string(source).render(messages=HI)


def conversation(turns, text, with_tools):
    messages = []
    for turn in range(turns):
        function = {"name": "f0", "arguments": {"p0": text, "p1": [1, {"a": None}]}}
        call = {"id": f"{turn:09}", "type": "function", "function": function}
        messages.append({"role": "user", "content": text})
        if with_tools:
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": text, "tool_call_id": call["id"]})
        messages.append({"role": "assistant", "content": f"<think>{text}</think>{text}"})
    return [*messages, {"role": "user", "content": text}]


def many_tools(count):
    schema = {"type": "string", "description": ""}
    for _ in range(40):
        schema = {"type": "object", "description": "", "properties": {"inner": schema}}
    properties = {f"p{n}": {"type": "string", "description": ""} for n in range(20)}
    parameters = {"type": "object", "properties": properties | {"deep": schema}}
    functions = (
        {"name": f"f{n}", "description": "", "parameters": parameters} for n in range(count)
    )
    return [{"type": "function", "function": function} for function in functions]


@pytest.mark.parametrize("size", [1, pytest.param(24, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", TEMPLATES)
def test_published_templates_need_only_what_the_conversation_brings(name, size, monkeypatch):
    """With next to none of the fixed allowance, so that any length will do."""
    monkeypatch.setattr(budget, "_BASE_STEPS", 1000)
    monkeypatch.setattr(budget, "_BASE_SIZE", 1000)
    source = published_template(name)
    template = ChatTemplate(source, bos_token="<s>", eos_token="</s>")
    with_tools = "tool_calls" in source
    for messages, tools in [
        (conversation(20 * size, "", False), None),
        (conversation(10 * size, "Hi", with_tools), None),
        (conversation(2, 'Some "text"\x01\n' * 10_000 * size, with_tools), None),
        (HI, many_tools(2 * size)),
    ]:
        assert template.render(messages, tools=tools)


@pytest.mark.parametrize("indent", [None, 1])
def test_tools_may_be_written_with_other_separators(indent, monkeypatch):
    """As in Kimi K2's template."""
    monkeypatch.setattr(budget, "_BASE_SIZE", 1000)
    source = "{{ tools | tojson(indent=indent, separators=(',', ':')) }}"
    expected = json.dumps(tools := many_tools(2), indent=indent, separators=(",", ":"))
    assert render(source, tools=tools, indent=indent) == expected


def test_a_template_may_copy_its_whole_text_at_every_turn(monkeypatch):
    monkeypatch.setattr(budget, "_BASE_STEPS", 0)
    monkeypatch.setattr(budget, "_BASE_SIZE", 0)
    body = "{% set ns.x = ns.x + '<' + m.role + '>' ~ m.content %}"
    source = f"{{% set ns = namespace(x='') %}}{{% for m in messages %}}{body}{{% endfor %}}"
    assert len(render(source + "{{ ns.x }}", conversation(200, "word " * 20, False))) > 60_000
