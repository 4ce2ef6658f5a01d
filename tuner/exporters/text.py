"""Users' text, made safe for the place where it is written."""

import re
import textwrap

_WIDTH = 116
# A spreadsheet whose separator is a semicolon starts a cell after each, even between our quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def _one_line(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def comment(text: str, marker: str = "//") -> str:
    """Return a one-line comment, which can neither swallow the next line nor close a block comment."""
    line = _one_line(text).replace("*/", "* /").replace("/*", "/ *").rstrip()
    return f"{marker} {line}." if line.endswith(("\\", "??/")) else f"{marker} {line}"


def comments(paragraphs: list[str], marker: str = "//") -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [comment(line, marker) for each in paragraphs for line in wrapper.wrap(_one_line(each))]


def cell(text: str) -> str:
    """Return text for a spreadsheet, with an apostrophe before anything that it would run as a formula."""
    return _FORMULA.sub(r"\1'", _one_line(text))


def literal(value: object) -> str:
    """Return a parameter's value as a C++ literal. In a name, all but plain characters are escaped."""
    if isinstance(value, str):
        escaped = re.sub(rb"[^\w .,:+-]", lambda match: b"\\%03o" % match[0][0], value.encode())
        return f'"{escaped.decode()}"'
    return str(value).lower()
