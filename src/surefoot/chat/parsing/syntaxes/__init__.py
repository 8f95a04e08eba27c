"""The ways in which models lay out thoughts, content and tool calls."""
