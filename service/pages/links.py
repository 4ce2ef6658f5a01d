"""URLs of views, and the tasks that they name."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

from tilewright.analytical.fields import is_blank
from tilewright.analytical.operator import Operator
from tilewright.service.views.tables import Document
from tilewright.tuner.exporters.entry import pins_text


def url(
    path: str, values: Mapping[str, object] | Iterable[tuple[str, object]] = (), /, **changes: object
) -> str:
    """Return a URL with these parameters. Blank ones are left out, so a change to None removes one."""
    pairs = values.items() if isinstance(values, Mapping) else values
    merged = [*(each for each in pairs if each[0] not in changes), *changes.items()]
    query = urlencode([each for each in merged if not is_blank(each[1])], safe=",", errors="replace")
    return f"{path}?{query}" if query else path


def task_url(path: str, document: Document, /, **changes: object) -> str:
    """Return a URL that names the task of a result, a miss or any other document with a `problem`."""
    values = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in document["problem"].items()
    }
    values |= {"set": pins_text(document.get("pins", {})), "allow": ",".join(document.get("allow", ()))}
    return url(path, values, **changes)


def task_parameters(operator: Operator) -> list[str]:
    return ["op", "chip", *(each.name for each in operator.fields), "set", "allow"]
