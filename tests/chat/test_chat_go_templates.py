"""A Modelfile's Go template gives the prompt that it gives in Ollama."""

import pytest
from chat_models import CLOCK, HI, OSLO, calling, result, user

from surefoot.chat.templates.go_templates import as_jinja
from surefoot.chat.templates.template import ChatTemplate
from surefoot.errors import ChatTemplateError

CHAT = [
    {"role": "system", "content": "S"},
    user("A"),
    user("B"),
    {"role": "assistant", "content": "C"},
    user("D"),
]
EACH = "{{ range .Messages }}"

CASES = [
    ("Q: {{ .Prompt }} A:", "Q: A\n\nB A:CQ: D A:"),
    (
        "{{ if .System }}[{{ .System }}]{{ end }}<{{ .Prompt }}>{{ .Response }};",
        "[S]<A\n\nB>C;<D>",
    ),
    ("{{ .System }}|{{ range .Messages }}{{ .Role }}={{ .Content }},{{ end }}",
     "S|system=S,user=A\n\nB,assistant=C,user=D,"),
    ("a \n{{- /* A }} note */ -}}\n b {{- len .Messages }} {% c %} \"\\n é", 'ab4 {% c %} "\\n é'),
    (
        "{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "system" "tool" }}s{{ else if and $last (ne $m.Role `x`) }}last'
        "{{ else }}{{ $i }}{{ end }}{{ end }}",
        "s12last",
    ),
    (
        '{{ $at := -1 }}{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $at = $i }}'
        "{{ end }}{{ end }}{{ $at }}{{ (index .Messages $at).Content }}",
        "3D",
    ),
    ("{{ $x := 1 }}" + EACH + "{{ $x := 2 }}{{ end }}{{ $x }}", "1"),
    (EACH + '{{ if eq .Role "user" }}{{ continue }}{{ end }}{{ .Content }}{{ end }}', "SC"),
    (EACH + "{{ .Content }}{{ break }}{{ end }}{{ range .Tools }}x{{ else }}no{{ end }}", "Sno"),
    ("{{ with index .Messages 0 }}{{ .Content }}{{ end }}{{ with .Tools }}x{{ else }}{{ .System }}"
     "{{ end }}", "SS"),
    ('{{ .System | json }} {{ printf "%s-%v" "}}" (len .Messages) }} {{ not .Think }}',
     '"S" }}-4 true'),
    ('{{ or .Response "empty" }}{{ if gt (len .Messages) 3 }}!{{ end }}', "empty!"),
]  # fmt: skip


def render(source, messages=CHAT, **variables):
    return ChatTemplate(as_jinja(source), bos_token="", eos_token="").render(messages, **variables)


@pytest.mark.parametrize(("source", "expected"), CASES)
def test_the_language(source, expected):
    assert render(source) == expected


def test_tools_calls_and_thoughts():
    source = (
        "{{ range .Tools }}{{ .Function }}{{ end }}{{ if and .IsThinkSet .Think }}?{{ end }}"
        "{{ range .Messages }}{{ .Thinking }}{{ range .ToolCalls }} {{ .Function.Name }}"
        "{{ .Function.Arguments }}{{ range $k, $v := .Function.Arguments }} {{ $k }}={{ $v }}"
        "{{ end }}{{ end }}{{ end }}"
    )
    messages = [*HI, calling(OSLO, reasoning_content="Hm"), result("Wet")]
    assert render(source, messages, tools=[CLOCK], enable_thinking=True) == (
        '{"name":"clock","description":"Get the time","parameters":{"type":"object",'
        '"properties":{},"required":[]}}?Hm weather{"city":"Oslo","days":2} city=Oslo days=2'
    )


@pytest.mark.parametrize(
    "source",
    ["{{ if .Prompt }}", "{{ end }}", "{{ .Prompt", "{{ $x }}", "{{ (len }}", '{{ define "a" }}',
     '{{ "a" "b" }}', "{{ ne 1 }}", "{{ " + "(" * 9000 + " }}", "a" * 100_000, "{{ sprig 1 }}"],
    ids=range(11),
)  # fmt: skip
def test_what_cannot_be_run_is_an_error(source):
    with pytest.raises(ChatTemplateError, match="Go"):
        render(source)


def test_it_is_bounded_as_any_template_is():
    with pytest.raises(ChatTemplateError, match="was stopped"):
        render("{{ range $.Messages }}" * 15 + "{{ end }}" * 15)
