"""From a reply's text to its thoughts, content and tool calls."""
