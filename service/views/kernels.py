"""Declared kernels as tables, for the terminal and the pages."""

from collections.abc import Iterable, Iterator

from tilewright.analytical.declared.declaration import Declaration
from tilewright.analytical.declared.expressions import Expression
from tilewright.analytical.declared.values import values_text


def kernel_rows(kernels: Iterable[Declaration]) -> list[list[str]]:
    """Return a header, and a row for each kernel."""
    return [
        ["kernel", "shape", "parameters", "combinations", "digest"],
        *(
            [each.name, " x ".join(each.shape), ", ".join(each.parameters), _count(each), each.digest]
            for each in kernels
        ),
    ]


def declaration_rows(kernel: Declaration) -> Iterator[tuple[str, str]]:
    """Yield what a declaration says, as titles with their texts."""
    yield "shape", " x ".join(kernel.shape)
    for title, named in (("field", kernel.fields), ("parameter", kernel.parameters)):
        yield from ((f"{title} {name}", values_text(values)) for name, values in named.items())
    yield "listed tilings" if kernel.tilings else "combinations", _count(kernel)
    yield from (("rule", each.text) for each in kernel.rules)
    if kernel.baseline:
        values = (f"{k}={v.text if isinstance(v, Expression) else v}" for k, v in kernel.baseline.items())
        yield "baseline", " ".join(values)
    if kernel.cost:
        yield "cost", kernel.cost.text
    yield from (("feature", each.text) for each in kernel.features)
    if kernel.chip:
        yield "default chip", kernel.chip
    for device, figures in kernel.devices.items():
        yield f"device {device}", " ".join(f"{name}={value}" for name, value in figures.items())
    yield "digest", kernel.digest


def _count(kernel: Declaration) -> str:
    count = kernel.combinations
    return f"{count:,}" if count < 10**15 else f"about 10^{len(str(count)) - 1}"
