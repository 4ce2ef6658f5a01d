"""Users' text, made safe for the place where it is written."""

import re
import textwrap
from collections.abc import Collection

_WIDTH = 116
# A spreadsheet whose separator is a semicolon starts a cell after each, even between our quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
_CPP_WORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class compl concept const const_cast consteval constexpr constinit continue co_await co_return co_yield
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof union
    unsigned using virtual void volatile wchar_t while xor xor_eq
    std errno linux unix stdin stdout stderr NULL EOF NAN INFINITY BUFSIZ""".split()  # noqa: SIM905
)
_CPP_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_CPP_MACRO = re.compile(r"(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|WIDTH)")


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
    return text if text.isalnum() else _FORMULA.sub(r"\1'", _one_line(text))


def literal(value: object) -> str:
    """Return a parameter's value as a C++ literal. In a name, all but plain characters are escaped."""
    if isinstance(value, str):
        escaped = re.sub(rb"[^\w .,:+-]", lambda match: b"\\%03o" % match[0][0], value.encode())
        return f'"{escaped.decode()}"'
    return str(value).lower()


def is_namespace(name: str) -> bool:
    """Return whether C++ takes the text as the name of a namespace, which may be nested."""
    return all(_CPP_NAME.fullmatch(part) and identifier(part) == part for part in name.split("::"))


def identifier(name: str, taken: Collection[str] = ()) -> str:
    """Return a declared name as a C++ identifier. A keyword, a macro or a taken name gets a trailing _."""
    return f"{name}_" if name in taken or name in _CPP_WORDS or _CPP_MACRO.fullmatch(name) else name
