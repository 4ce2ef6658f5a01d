"""The parts of numba's compiler that `jit` replaces, so that many small functions compile quickly.

numba optimises and assembles every function together with all its callees, and does so again for every
literal argument. Here a function is only translated to LLVM's IR, once for each list of argument types.
LLVM then optimises and assembles the whole program of a function that Python calls, in one pass.
"""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, compiler
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, type_callable

from tilewright.analytical.interpreting import MAY_INTERPRET

_log = logging.getLogger(__name__)
IS_OPTIONAL = ContextVar("is_optional", default=False)
"""Whether the function that is being looked up could be interpreted instead of compiled."""
_IS_INTERPRETING = ContextVar("is_interpreting", default=False)


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """The IR of one function, without that of its callees. It never becomes machine code by itself."""

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Program(JITCodeLibrary):  # type: ignore[misc]
    """The machine code of a function that Python calls, with all that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._exported = {each.name for each in self._final_module.functions if not each.is_declaration}
        super().finalize()

    def _optimize_final_module(self) -> None:
        # LLVM inlines a function that is called once only if it knows that nothing else can call it.
        # It may then change how the function is called, so no symbol may be left for other code to link to.
        for each in self._final_module.functions:
            if each.name.startswith("_ZN") and not (each.is_declaration or each.name in self._exported):
                each.linkage = "private"
        manager = self._codegen._module_pass_manager(opt=2, loop_vectorize=False)
        # numba 0.61 has LLVM's older pass manager, which comes without a builder.
        passes, *builder = manager if isinstance(manager, tuple) else (manager,)
        passes.run(self._final_module, *builder)


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Return an argument whose arrays count no references, which would cost more than a small callee's work.

    The caller keeps them alive during the call, so this is safe for a callee that returns no array.
    """
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple) and context.data_model_manager[kind].contains_nrt_meminfo():
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *each) for each in members])
    return value


def lower_to_stack(function: Callable[..., Any]) -> None:
    """Make compiled calls of `function(count, dtype)` give zeroed records in the caller's frame."""

    def signature(count: Any, dtype: Any) -> Any:
        return types.Array(dtype.dtype, 1, "C")(count, dtype) if isinstance(count, types.Literal) else None

    def allocate(context: Any, builder: Any, called: Any, _: Any) -> Any:
        kind, size = called.return_type, called.args[0].literal_value
        item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        words = cgutils.alloca_once(builder, cgutils.intp_t, size=1 + size * item_bytes // 8)
        cgutils.memset(builder, words, cgutils.intp_t(size * item_bytes), 0)
        array = context.make_array(kind)(context, builder)
        data, stride = builder.bitcast(words, array.data.type), cgutils.intp_t(item_bytes)
        shape = [cgutils.intp_t(size)]
        context.populate_array(array, data=data, shape=shape, strides=[stride], itemsize=stride, meminfo=None)
        return array._getvalue()

    type_callable(function)(lambda _: signature)
    lower_builtin(function, types.IntegerLiteral, types.Any)(allocate)


def make_callable(function: Callable[..., Any]) -> None:
    """Let compiled code call a Python function."""

    @cache
    def translated(*arguments: Any) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.nrt = True
        flags.error_model = "numpy"
        typing, target = cpu_target.typing_context, cpu_target.target_context
        part = _Part(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, part)

    @wraps(function)
    def signature(*arguments: Any) -> Any:
        return translated(*map(types.unliteral, arguments)).signature

    def call(context: Any, builder: Any, called: Any, values: Any) -> Any:
        result = translated(*called.args)
        # Callers come first, because the linker drops a function that nothing has called yet.
        context.add_linking_libs([result.library, *dict.fromkeys(result.library._linking_libraries)])
        if not context.data_model_manager[called.return_type].contains_nrt_meminfo():
            values = [_borrowed(context, builder, *each) for each in zip(called.args, values, strict=True)]
        return context.call_internal(builder, result.fndesc, result.signature, values)

    type_callable(function)(lambda _: signature)
    lower_builtin(function, types.VarArg(types.Any))(call)


@cache
def _say_once(level: int, message: str) -> None:
    _log.log(level, message)


class _NotCompiled(BaseException):
    """No machine code is on disk. This is no `Exception`, so that it passes numba's handlers."""


class _ProgramCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        if IS_OPTIONAL.get():
            raise _NotCompiled
        _say_once(logging.INFO, "Compiling the model. That takes about 15 s, and is done once.")
        self.state.library = _Program(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects that all stay alive, so the collector would only waste time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


def _warn_uncached() -> None:
    _say_once(
        logging.WARNING,
        "The compiled model cannot be saved, so every start compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that can be written.",
    )


class _HealingCache(FunctionCache):  # type: ignore[misc]
    """A cache on disk whose faults cost one compilation, and never an answer."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method first imports all that its compiler can translate, which takes 0.2 s.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # noqa: BLE001 - unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:  # noqa: BLE001 - a full disk, or a damaged index that could not be replaced
            _warn_uncached()


def with_attributes(value: Any) -> Any:
    """Return an array of records as one whose fields are attributes, as they are in compiled code."""
    is_records = isinstance(value, np.ndarray) and value.dtype.names
    return value.view(np.dtype((np.record, value.dtype))) if is_records else value


def _boxed(value: Any) -> Any:
    """Return a result with Python's own numbers, as compiled code gives them."""
    if type(value) is tuple:
        return tuple(map(_boxed, value))
    return value.item() if isinstance(value, np.generic) else value


def _interpret(function: Callable[..., Any], *arguments: Any) -> Any:
    _IS_INTERPRETING.set(True)
    with np.errstate(all="ignore"):
        return _boxed(function(*map(with_attributes, arguments)))


class EntryPoint(CPUDispatcher):  # type: ignore[misc]
    """A compiled function that Python can call. Its machine code is kept on disk, if that is possible."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_ProgramCompiler)
        make_callable(function)
        try:
            self._cache = _HealingCache(function)
        except RuntimeError:  # none of numba's folders can be written
            _warn_uncached()

    def _compile_for_args(self, *arguments: Any, **named: Any) -> Any:
        """Return what to call for arguments that have no machine code in memory: perhaps the source."""
        if _IS_INTERPRETING.get():
            return self.py_func
        # A bare record may be written to, which a copy with attributes would hide.
        token = IS_OPTIONAL.set(MAY_INTERPRET.get() and isinstance(arguments[0], np.ndarray))
        try:
            return super()._compile_for_args(*arguments, **named)
        except _NotCompiled:
            return partial(copy_context().run, _interpret, self.py_func)
        finally:
            IS_OPTIONAL.reset(token)

    @property
    def _numba_type_(self) -> Any:
        """Compiled callers take the function's IR, as they do that of any other function."""
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self.py_func)
