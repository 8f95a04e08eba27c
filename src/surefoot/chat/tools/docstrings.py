"""Reads a docstring in Google's, NumPy's or Sphinx's style."""

import re

from docstring_parser import ParseError, google, numpydoc, rest

from surefoot.util.interrupts import suppress

_KEYWORD_SECTIONS = [
    google.Section(title, "param", google.SectionType.MULTIPLE)
    for title in ("Keyword Args", "Keyword Arguments")
]
# A section that a model should read, such as a warning, in any of the styles.
_CAUTION = re.compile(
    r"^(?:\.\. )?(?:warning|note|caution|important)s?(?:::?.*(?:\n+[ \t].*)*|\n-{3,}(?:\n.+)*)",
    re.IGNORECASE | re.MULTILINE,
)
_PARSERS = (
    google.GoogleParser([*google.DEFAULT_SECTIONS, *_KEYWORD_SECTIONS]).parse,
    numpydoc.parse,
    rest.parse,
)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What comes before its sections, with any warnings, and what it says of each parameter. One
    that describes neither those nor a result is all description. It must have lost its margin."""
    text, readings = text.strip(), []
    for parse in _PARSERS:
        with suppress(ParseError):
            readings.append(parse("\n" + text))  # Or a heading on the first line loses its indent.
    usable = (each for each in readings if each.params or each.returns)
    if (best := max(usable, key=lambda each: len(each.params), default=None)) is None:
        return text, {}
    parameters = {
        name.strip(" -*`"): " ".join(each.description.split())
        for each in best.params
        if each.description
        for name in each.arg_name.split(",")
    }
    description = (best.description or "").strip()
    cautions = [each for each in _CAUTION.findall(text) if each.strip() not in description]
    return "\n\n".join([description, *cautions]).strip(), parameters
