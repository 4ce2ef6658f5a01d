"""The options of a dispatch table. Nothing here loads numpy, so that `--help` stays quick."""

from tilewright.analytical.fields import choice, flag, size, text_field
from tilewright.service.planning.fields import CONFIG_FIELDS
from tilewright.service.request import FILTER_FIELDS

DEFAULT_VARIANTS, MAX_VARIANTS = 8, 64
DEFAULT_RUNS = 64
WEIGHINGS = ("even", "misses")
MEDIA = {
    "json": (".json", "application/json"),
    "header": (".h", "text/x-c++hdr; charset=utf-8"),
    "python": (".py", "text/x-python; charset=utf-8"),
}
"""The suffix and the media type of each format."""

VARIANTS = size("variants", f"The most variants to compile. Default: {DEFAULT_VARIANTS}.", high=MAX_VARIANTS)
WEIGHTS = choice(
    "weights", "How much each shape counts. Default: by the counted misses if there are any.", WEIGHINGS
)
FORMAT = choice(
    "format",
    "json, header (C++17) or python (a module with no imports).",
    MEDIA,
    {"h": "header", "hpp": "header", "cpp": "header", "c++": "header", "py": "python"},
)
NAMESPACE = text_field("namespace", "The header's C++ namespace. Default: tilewright.")
RUNS = size("runs", f"Device runs in all, to confirm the choice. Default: {DEFAULT_RUNS}.", high=100_000)
NEXT_RUNS = flag("next_runs", "Also list the device runs that would tell most about the choice.")
FIELDS = (VARIANTS, NEXT_RUNS, *FILTER_FIELDS, *CONFIG_FIELDS)
"""Those of a request, beside its shapes, its weights and the fields of its problems."""
