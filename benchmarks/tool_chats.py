"""An agent's tools and conversation, and a template that shows them to SmolLM2 on either side."""

from openai_requests import Json

# SmolLM2-135M's own has no place for tools. Calls are in the syntax of Hermes and Qwen.
TEMPLATE = """\
{% if tools %}<|im_start|>system
You can call these tools, each as <tool_call>{"name": ..., "arguments": ...}</tool_call>.
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

_ACTIONS = ("find", "create", "update", "delete")
_THINGS = ("order", "invoice", "customer", "ticket", "shipment")


def tools(key: str = "id") -> list[Json]:
    """Twenty. With another `key`, neither their prompt nor their grammar is cached."""
    properties = {
        key: {"type": "integer", "description": "Its number."},
        "note": {"type": "string"},
        "urgency": {"type": "string", "enum": ["low", "high"]},
    }
    parameters = {"type": "object", "properties": properties, "required": [key]}
    return [
        {
            "type": "function",
            "function": {
                "name": f"{action}_{thing}",
                "description": f"Use this to {action} one {thing}.",
                "parameters": parameters,
            },
        }
        for thing in _THINGS
        for action in _ACTIONS
    ]


def after_a_call(number: int) -> list[Json]:
    """Only the tool's result depends on `number`."""
    function = {"name": "find_order", "arguments": '{"id": 7}'}
    call = {"id": "call_1", "type": "function", "function": function}
    return [
        {"role": "user", "content": "Where is order 7? Explain at length."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": f"It left {number} days ago."},
    ]
