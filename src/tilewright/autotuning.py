"""`autotune`, which takes the place of `triton.autotune`, and `tuning`, the switch that lets it tune."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from tilewright._autotune.arguments import check_names, key_function, python_function, store_name, tensors_in
from tilewright._autotune.runner import Checks, Launch
from tilewright._autotune.spaces import Choice, ConfigList, DeclaredLaunches, LaunchSpace, meta_of
from tilewright.analytical.errors import InputError

if TYPE_CHECKING:
    from tilewright._autotune.selection import Selector
    from tilewright.client import Client

TUNE_VARIABLE = "TILEWRIGHT_TUNE"
_MODES = {"": "off", "0": "off", "false": "off", "off": "off", "1": "on", "true": "on", "on": "on"}
_PRUNE_KEYS = ("early_config_prune", "perf_model", "top_k")
_MOST_KEYS = 100_000
_switch = ContextVar[str | None]("tilewright_tuning", default=None)


@contextmanager
def tuning(on: bool = True, *, again: bool = False) -> Iterator[None]:
    """Let the launches of this thread tune the shapes that have no result, whatever the environment says.

    With `again` they also tune, once for each kernel object, those that have one, and retry failed configs.
    """
    token = _switch.set("off" if not on else "again" if again else "on")
    try:
        yield
    finally:
        _switch.reset(token)


def autotune(
    configs: Iterable[Any] | None = None,
    key: Sequence[str] | Mapping[str, str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = True,
    *,
    space: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    reference: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    outputs: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    trials: int | None = None,
    name: str | None = None,
    chip: str | None = None,
    store: Client | str | None = None,
) -> Callable[[Any], Autotuned]:
    """Return a decorator that launches a Triton kernel with its stored best config, or with a safe one.

    The arguments before `space` are those of `triton.autotune`; results are always stored, whatever
    `cache_results` says. `space` is a declared kernel, in place of `configs`. While tuning, the `outputs` of
    each candidate must match the baseline's, or the tensors that `reference(arguments)` returns by name.
    """
    if (configs is None) == (space is None):
        raise InputError("give either configs, a list of triton.Config, or space, a declared kernel")
    if space is not None and prune_configs_by:
        raise InputError("prune_configs_by is for configs; give a declared space rules")
    if unknown := [each for each in prune_configs_by or () if each not in _PRUNE_KEYS]:
        raise InputError(f"prune_configs_by: unknown key {unknown[0]!r}; allowed: {', '.join(_PRUNE_KEYS)}")
    listed = None if configs is None else list(configs) or [{}]
    if not do_bench and (use_cuda_graph or warmup is not None or rep is not None):
        testing, rep = import_module("triton.testing"), 100 if rep is None else rep
        plain = partial(testing.do_bench, warmup=25 if warmup is None else warmup, rep=rep)
        do_bench = partial(testing.do_bench_cudagraph, rep=rep) if use_cuda_graph else plain

    def decorate(kernel: Any) -> Autotuned:
        if not (function := python_function(kernel)):
            raise InputError("put @tilewright.autotune above @triton.jit")
        zeroed, restored, checked = (
            check_names(*each, function)
            for each in (
                ("reset_to_zero", reset_to_zero),
                ("restore_value", restore_value),
                ("outputs", outputs),
            )
        )
        # Triton-Ascend's key maps axes to arguments. Triton ignores a name that is no argument.
        wanted = list(key.values() if isinstance(key, Mapping) else [key] if isinstance(key, str) else key)
        launches: LaunchSpace | None = None
        if space is not None:
            launches = DeclaredLaunches(space, name)
            wanted += [*check_names("shape", launches.declaration.shape, function), *launches.fields]
        names = [each for each in dict.fromkeys(wanted) if each in kernel.arg_names]
        if listed and len(listed) > 1:
            own_name = name or store_name(function)
            launches = ConfigList(own_name, listed, names, kernel.arg_names, prune_configs_by or {})
        checks = Checks(zeroed, restored, pre_hook, post_hook, do_bench, reference, checked, rtol, atol)
        options = {"checks": checks, "store": store, "chip": chip, "trials": trials}
        return Autotuned(kernel, listed or [], names, launches, options)

    return decorate


class Autotuned:
    """A decorated kernel. Launch it as `kernel[grid](...)`; other wrappers of Triton's may go around it."""

    def __init__(
        self, fn: Any, configs: list[Any], keys: list[str], space: LaunchSpace | None, options: dict[str, Any]
    ) -> None:
        self.fn, self.arg_names, self.configs, self.keys = fn, fn.arg_names, configs, keys
        self.base_fn = cast(FunctionType, python_function(fn))
        self.__name__, self.__doc__ = self.base_fn.__name__, self.base_fn.__doc__
        self.name = space.declaration.name if space else None
        """The kernel's name in the store. A kernel with one config has none, and never uses the store."""
        self._space, self._options = space, options
        self._key_of = key_function(self.base_fn, keys if space else ())
        self._last = None if space else Choice({}, meta_of(configs[0]), configs[0])
        self._tuned: dict[tuple[Any, ...], _Known] = {}
        self._untuned: dict[tuple[Any, ...], _Known] = {}
        self._retuned: set[tuple[Any, ...]] = set()
        self._missed: dict[str, dict[str, Any]] = {}
        self._mode = _mode_of_environment()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._launch, grid, False)

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
        """Launch the kernel, as Triton's wrappers do. With `warmup` it is only compiled."""
        return self._launch(grid, warmup, *args, **kwargs)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> list[Any]:
        """Compile the config that a launch would use, and return it in a list. A dtype is a tensor here."""
        mock = import_module("triton.runtime.jit").MockTensor
        return [self._launch(grid, True, *map(mock.wrap_dtype, args), **kwargs)]

    @property
    def best_config(self) -> Any:
        """The config of the latest launch: one of `configs`, or a mapping for a declared space."""
        return self._last and (self._last.meta if self._last.config is None else self._last.config)

    @property
    def missed(self) -> list[dict[str, Any]]:
        """The problems that this process has launched without a tuned config."""
        return list(self._missed.values())

    def refresh(self) -> None:
        """Look each shape up again at its next launch, to take in new results and withdrawals."""
        self._tuned.clear()
        self._untuned.clear()

    def _launch(self, grid: Any, warmup: bool, /, *args: Any, **kwargs: Any) -> Any:
        key = self._key_of(*args, **kwargs)
        mode = _switch.get() or self._mode
        known = self._tuned.get(key) if mode != "again" or key in self._retuned else None
        if known is None and (mode != "off" or (known := self._untuned.get(key)) is None):
            return self._first_launch(key, args, {**kwargs, "grid": grid, "warmup": warmup})
        self._last, meta = known
        if meta is None:
            return self._slow_launch(known[0], args, {**kwargs, "grid": grid, "warmup": warmup})
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **meta)

    def _slow_launch(self, choice: Choice, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return Launch(self.fn, args, kwargs, dict(zip(self.arg_names, args, strict=False))).run(choice)

    def _first_launch(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._mode, warmup = _mode_of_environment(), kwargs["warmup"]
        mode = "off" if warmup else _switch.get() or self._mode
        if self._space is None and self._last:
            choice, is_tuned, returned = self._last, True, self._slow_launch(self._last, args, kwargs)
        else:
            again = mode == "again" and key not in self._retuned
            choice, is_tuned, problem, returned = self._selector.launch(args, kwargs, mode != "off", again)
            self._missed.pop(repr(problem), None)
            if not is_tuned and len(self._missed) < _MOST_KEYS:
                self._missed[repr(problem)] = problem
        self._last = choice
        if mode == "again":
            self._retuned.add(key)
        if len(self._tuned) + len(self._untuned) >= _MOST_KEYS:
            self.refresh()
        # A tensor in the key would be kept alive, and a warm-up does not show that the config fits.
        if not warmup and next(tensors_in(key), None) is None:
            meta = {name: value for name, value in choice.meta.items() if name not in kwargs}
            known = (choice, None if choice.pre_hook else meta)
            (self._tuned if is_tuned or mode != "off" else self._untuned)[key] = known
        return returned

    @cached_property
    def _selector(self) -> Selector:
        from tilewright._autotune.selection import Selector

        assert self._space
        return Selector(self.fn, self.base_fn, self._space, self.keys, **self._options)


_Known = tuple[Choice, dict[str, Any] | None]
"""A key's choice, and the keyword arguments that a launch adds, or None if it has a hook to call as well."""


def _mode_of_environment() -> str:
    text = os.environ.get(TUNE_VARIABLE, "").strip().lower()
    if text != "again" and text not in _MODES:
        raise InputError(f"{TUNE_VARIABLE} must be 0, 1 or again, not {text!r}")
    return _MODES.get(text, text)
