"""A kernel's configs, or its declared space, as a declared kernel whose problems are launches."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from tilewright._autotune.arguments import Arguments, stable_text, tensors_in
from tilewright._client.values import plain
from tilewright.analytical.chips import Chips
from tilewright.analytical.declared.declaration import MAX_DECLARED_SIZE, Declaration, parse_declaration
from tilewright.analytical.declared.kernel import DeclaredKernel
from tilewright.analytical.declared.values import MAX_INTEGER, parse_values
from tilewright.analytical.errors import InputError
from tilewright.analytical.model import Tiling
from tilewright.analytical.operator import Task
from tilewright.tuner.readers.kernel_file import read_declaration

_VARIANT = {"variant": {"min": 0, "max": MAX_INTEGER}}
"""A field of every problem: a checksum of the dtypes and of all else in a launch's key that is no size."""

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
_FALLBACKS = 64


class Choice(NamedTuple):
    """One way to launch a kernel."""

    tiling: Tiling
    """What the store calls it."""
    meta: dict[str, Any]
    """The keyword arguments that it adds to a launch."""
    config: Any = None
    """The `triton.Config` that it came from, if any."""

    @property
    def pre_hook(self) -> Callable[[Arguments], object] | None:
        return getattr(self.config, "pre_hook", None)


class Choices(NamedTuple):
    """The ways in which one launch may run."""

    find: Callable[[Tiling], Choice | None]
    """Returns a tiling's choice, or None if this launch must not use that tiling."""
    fallbacks: Callable[[], Iterator[Choice]]
    """Yields those to use with no advice from the store, the baseline first."""


class LaunchSpace(ABC):
    """The declaration of a kernel, and the problem that a launch poses."""

    declaration: Declaration
    sizes: dict[str, str]
    """The argument that gives each size of the declared shape."""

    interpreted_chip = "triton-interpreter"
    """The device to name when Triton's interpreter runs the kernel."""

    @abstractmethod
    def choices(self, problem: Mapping[str, Any], args: Sequence[Any], kwargs: Arguments) -> Choices:
        """Return the ways in which a launch may run."""

    def problem(self, key: Sequence[str], arguments: Arguments, rest: Arguments) -> dict[str, Any]:
        """Return the problem of a launch. `rest` holds what else tells it from other launches."""
        sizes = {name: _size(arguments.get(argument)) for name, argument in self.sizes.items()}
        whole = {self.sizes[name] for name, size in sizes.items() if size}
        dtypes = {name: each for name, each in arguments.items() if hasattr(each, "data_ptr")}
        others = dtypes | {name: arguments[name] for name in key if name not in whole} | rest
        variant = zlib.crc32(stable_text(others).encode(errors="replace")) & MAX_INTEGER
        return {name: size or 1 for name, size in sizes.items()} | {"variant": variant}


class ConfigList(LaunchSpace):
    """A list of `triton.Config`, which `prune_configs_by` may narrow for each launch."""

    def __init__(
        self,
        name: str,
        configs: Sequence[Any],
        key: Sequence[str],
        arg_names: Sequence[str],
        prune: Mapping[str, Any],
    ) -> None:
        self._configs, self._arg_names, self._prune = list(configs), arg_names, prune
        metas = list(map(meta_of, configs))
        names = list(dict.fromkeys(name for meta in metas for name in meta))
        columns = [_column([meta.get(name) for meta in metas]) for name in names]
        rows = list(zip(*columns, strict=True))
        if len(set(rows)) < len(rows):  # Such configs may still differ in their hooks.
            names, rows = [*names, "position"], [(*row, at) for at, row in enumerate(rows)]

        def declare(sizes: Sequence[str], parameters: Sequence[str]) -> list[Tiling]:
            tilings = [dict(zip(parameters, row, strict=True)) for row in rows]
            self.sizes = dict(zip(sizes, key, strict=True)) or {"size": ""}
            space = {"fields": _VARIANT, "tilings": tilings, "baseline": tilings[0]}
            self.declaration = parse_declaration({"name": name, "shape": list(self.sizes), **space})
            return tilings

        try:
            tilings = declare(key, names)
        except InputError:  # A declaration reserves some names, and cannot tell `B` from `b`.
            tilings = declare(_numbered("key", key), _numbered("meta", names))
        self._choices = list(map(Choice, tilings, metas, configs))
        self._by_identity = {id(each.config): each for each in self._choices}

    def choices(self, problem: Mapping[str, Any], args: Sequence[Any], kwargs: Arguments) -> Choices:
        kept = self._pruned(dict(zip(self._arg_names, args, strict=False)), kwargs)
        by_tiling = {frozenset(each.tiling.items()): each for each in kept}
        return Choices(lambda tiling: by_tiling.get(frozenset(tiling.items())), lambda: iter(kept))

    def _pruned(self, named: Arguments, kwargs: Arguments) -> list[Choice]:
        kept = self._choices
        if early := self._prune.get("early_config_prune"):
            kept = list(map(self._choice_of, early(list(self._configs), named, **kwargs) or ()))
            if not kept:
                raise InputError("early_config_prune must return at least one config")
        if model := self._prune.get("perf_model"):
            top_k = self._prune.get("top_k", 1.0)
            top_k = int(len(self._configs) * top_k) if isinstance(top_k, float) else top_k
            kept = sorted(kept, key=lambda each: model(**named | each.meta | kwargs))[: max(1, top_k)]
        return kept

    def _choice_of(self, config: Any) -> Choice:
        """Return the choice of a config that a pruner may have edited, copied or made up."""
        meta = meta_of(config)
        copied = (each for each in self._choices if each.meta == meta)
        listed = self._by_identity.get(id(config)) or next(copied, None)
        return Choice(listed.tiling if listed else {"unlisted": stable_text(meta)}, meta, config)


class DeclaredLaunches(LaunchSpace):
    """A declared space whose sizes and fields are arguments of the kernel."""

    def __init__(self, space: str | os.PathLike[str] | Mapping[str, Any], name: str | None) -> None:
        document = plain(space) if isinstance(space, Mapping) else read_declaration(Path(space))
        document = parse_declaration({**document, "name": name or document.get("name")}).to_json()
        self.fields = tuple(document.get("fields", ()))
        if "variant" in self.fields:
            raise InputError("fields: the decorator adds the field `variant`; choose another name")
        self.declaration = parse_declaration({**document, "fields": document.get("fields", {}) | _VARIANT})
        self.sizes = {name: name for name in self.declaration.shape}
        if self._kernel.rule_figures:
            self.interpreted_chip = self._kernel.operator.default_chip

    def problem(self, key: Sequence[str], arguments: Arguments, rest: Arguments) -> dict[str, Any]:
        fields = {name: arguments[name] for name in self.fields if arguments.get(name) is not None}
        if "dtype" in self.fields:
            dtypes = (each.dtype for each in tensors_in(tuple(arguments.values())))
            dtype = str(fields.get("dtype") or next(dtypes, "")).removeprefix("torch.")
            is_listed = dtype in self.declaration.fields["dtype"]
            fields["dtype"] = dtype if is_listed else _DTYPES.get(dtype, dtype)
        return super().problem(key, arguments, rest) | fields

    def choices(self, problem: Mapping[str, Any], args: Sequence[Any], kwargs: Arguments) -> Choices:
        import numpy as np

        task: Task = self._kernel.operator.task(problem, Chips())
        space, parameters = task.space(), task.parameters

        def find(tiling: Tiling) -> Choice | None:
            is_legal = tiling.keys() == set(parameters.names) and not space.violations(tiling)
            return Choice(tiling, dict(tiling)) if is_legal else None

        def fallbacks() -> Iterator[Choice]:
            if baseline := space.baseline():
                yield Choice(baseline, dict(baseline))
            rows = space.sample(_FALLBACKS, np.random.default_rng(0))
            prior_us = space.prior_us(rows)
            for row in (rows if prior_us is None else rows[np.argsort(prior_us)]).tolist():
                yield Choice(tiling := parameters.tiling(row), dict(tiling))

        return Choices(find, fallbacks)

    @cached_property
    def _kernel(self) -> DeclaredKernel:
        """The kernel as this process declares it, which needs no store."""
        return DeclaredKernel.of(self.declaration)


def meta_of(config: Any) -> dict[str, Any]:
    """Return the keyword arguments of a `triton.Config` or of a mapping."""
    if not (isinstance(config, Mapping) or hasattr(config, "all_kwargs")):
        raise InputError(f"configs: give triton.Config objects or mappings, not {config!r}")
    return dict(config if isinstance(config, Mapping) else config.all_kwargs())


def _size(value: Any) -> int | None:
    is_size = isinstance(value, Integral) and not isinstance(value, bool)
    return int(value) if is_size and 0 < int(value) <= MAX_DECLARED_SIZE else None


def _column(values: list[Any]) -> list[Any]:
    """Return one parameter's values as a declaration can hold them: as they are, as text, or as checksums."""
    texts = list(map(stable_text, values))
    for column in (values, texts):
        try:
            parse_values(column)
        except InputError:
            continue
        return column
    return [f"{zlib.crc32(each.encode(errors='replace')):08x}" for each in texts]


def _numbered(prefix: str, names: Sequence[str]) -> list[str]:
    return [f"{prefix}{at}_{name.encode('ascii', 'ignore').decode()}"[:63] for at, name in enumerate(names)]
