"""Replies for the page to render."""

CODE = "".join(f'def f{n}(x):\n    """Adds <{n}>."""\n    return x + {n}\n\n' for n in range(20))

# Its code, list and table are each long enough to be cut while they grow.
LONG = "\n\n".join(
    [
        "# Plan\n\nSome **bold** and `code`,\nover two lines.",
        "Title\n=====",
        f"```python\n{CODE}```",
        "\n".join(f"{n}. Step {n}\n    - detail" for n in range(1, 31)),
        "> A quote\n>\n> ~~~\n> in it\n> ~~~",
        "1. Loose\n\n2. items",
        "| a | b |\n|---|--:|\n" + "\n".join(f"| row {n} | {n} |" for n in range(60)),
        "The end.",
    ]
)

# What a model may write when it is asked about web pages.
MARKUP = """\
<script>document.title = "ran"</script>

<img src="http://127.0.0.1:9/a.png" onerror="document.title = 'ran'"> <b>not bold</b>

![a chart](https://pictures.invalid/b.png?secret=1) ![inline](data:image/png;base64,AAAA)

[script](javascript:alert(1)) [spelled](JaVa&#x53;cript:alert(1)) [own](/api/tags) [app](vscode://x)
[half](//pictures.invalid) [fine](https://example.invalid/a_(b)) and https://example.invalid/c.

```"><i>
</code></pre><i>still code</i>
```
"""
MARKUP_LINKS = [
    "http://127.0.0.1:9/a.png",
    "https://pictures.invalid/b.png?secret=1",
    "https://example.invalid/a_(b)",
    "https://example.invalid/c",
]
