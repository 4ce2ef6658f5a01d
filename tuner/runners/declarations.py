"""The macros by which a C++ source declares that it has a fix, and the guards that demand them."""

import re

from tilewright.analytical.fixes import FIXES

_PREFIX = "TILEWRIGHT_HAS_"
_OPENING_COMMENTS = re.compile(r"\A\ufeff?(?:[ \t]*(?://.*|/\*(?:[^*]|\*(?!/))*+\*/[ \t]*)?\n)*+")
_DECLARATION_OR_GUARD = re.compile(
    rf"^[ \t]*#[ \t]*(?:define[ \t]+{_PREFIX}.*|ifndef {_PREFIX}.*\n[ \t]*#error .*\n[ \t]*#endif.*)\n",
    re.MULTILINE,
)


def macro(fix: str) -> str:
    """Return the macro that declares a fix, such as TILEWRIGHT_HAS_MMAD_BARRIER."""
    return _PREFIX + fix.upper().replace("-", "_")


def guard(fix: str, subject: str = "This tiling") -> list[str]:
    """Return the lines that stop the compiler, and say what to change, unless the fix is declared."""
    message = (
        f"{subject} requires the fix {fix}. {FIXES[fix].fault}: {FIXES[fix].change}. Then #define "
        f"{macro(fix)} before this line. For the vendor's samples, `tilewright export SHAPE --source DIR` "
        "gives a patch that does both."
    )
    return [f"#ifndef {macro(fix)}", f'#error "{message}"', "#endif"]


def is_declared(text: str, fix: str) -> bool:
    """Return whether the source defines the fix's macro."""
    return bool(re.search(rf"^\ufeff?[ \t]*#[ \t]*define[ \t]+{macro(fix)}\b", text, re.MULTILINE))


def declared(text: str, fix: str) -> str:
    """Return the source with the fix declared before its first line of code, so that includes see it."""
    return _OPENING_COMMENTS.sub(lambda opening: f"{opening[0]}#define {macro(fix)}\n", text)


def guarded(text: str, fix: str) -> str:
    """Return the source with one guard for the fix, at its end, where any declaration comes before it."""
    lines = guard(fix)
    if lines[0] in text:
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    return text + newline.join([*([] if text.endswith("\n") else [""]), *lines, ""])


def without_declarations(text: str) -> str:
    """Return the source without declarations and guards, which do not change what it compiles to."""
    return _DECLARATION_OR_GUARD.sub("", text)
