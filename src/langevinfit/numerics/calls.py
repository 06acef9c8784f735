"""A kernel bound to its arrays, which other kernels call through one address.

Numba passes each array as a dozen words, and compiles a callee again within each of its callers.
For a kernel that drives several large ones, that would take half a minute.

    @inner
    def _scale(bound, start, stop):
        x, factor = opened(bound)
        ...
        return 0

    call = Call(_scale, x, 2)  # a kernel that is given `call.address` can invoke(address, 0, 8)

Beside the internals that `simd` names, this relies on `context.call_conv`, `populate_array`
and a compiled function's `library` and `fndesc`.
"""

from collections.abc import Callable, Iterator
from ctypes import addressof, c_char
from functools import cache
from itertools import count
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import config, from_dtype, types
from numba.extending import intrinsic, models, register_model
from numba.np.arrayobj import populate_array

from langevinfit.numerics.compiling import bare_kernel

_WORD = ir.IntType(64)


class Call:
    """The arguments are contiguous arrays, integers and other calls, in any tuples. The kernel
    takes them and two integers, and returns an integer. The call must outlive its `address`."""

    def __init__(self, kernel: Callable[[Any, int, int], int], *arguments: Any) -> None:
        self._arguments, words = arguments, [0]
        kind = _flatten(arguments, words)
        if config.DISABLE_JIT:
            self.address: Any = lambda a, b: kernel(_addressed(arguments), a, b)
            return
        words[0] = _entry(kernel, kind)
        self._words = np.array(words, np.int64)
        self.address = self._words.ctypes.data

    def __call__(self, a: int = 0, b: int = 0) -> int:
        return _invoked(self.address, a, b)


class Packed:
    """Arguments that many calls share. A kernel sees the tuple itself."""

    def __init__(self, value: tuple[Any, ...]) -> None:
        self.value, self.words = value, list[Any]()
        self.kind = _flatten(value, self.words)


def _flatten(value: Any, words: list[Any]) -> Any:
    """Appends the value's words, and returns what tells its type."""
    if type(value) is np.ndarray:
        assert value.flags.c_contiguous
        quick = value.flags.writeable and value.size  # `ctypes` takes four times as long
        words += (
            addressof(c_char.from_buffer(value.data)) if quick else value.ctypes.data,
            *value.shape,
        )
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_flatten(part, words) for part in value]
    if type(value) is Packed:
        words += value.words
        return value.kind
    words.append(value.address if type(value) is Call else value)
    return bool if type(value) is bool else int


def _addressed(value: Any) -> Any:
    value = value.value if type(value) is Packed else value
    if type(value) is tuple:
        return tuple(map(_addressed, value))
    return value.address if type(value) is Call else value


class _Bound(types.Type):  # type: ignore[misc]
    def __init__(self, inside: Any) -> None:
        self.inside = inside
        super().__init__(f"Bound({inside})")


register_model(_Bound)(lambda host, kind: models.PrimitiveModel(host, kind, _WORD))


def _typed(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return types.boolean if kind is bool else types.int64
    if isinstance(kind[0], np.dtype):
        return types.Array(from_dtype(kind[0]), kind[1], "C")
    return types.BaseTuple.from_types([*map(_typed, kind[1:])], kind[0])


@cache
def _entry(kernel: Any, kind: Any) -> int:
    given = _Bound(_typed(kind)), types.int64, types.int64
    kernel.compile(given)
    found = kernel.overloads[given]
    assert types.unliteral(found.signature.return_type) == types.int64
    return int(found.library.get_pointer_to_function(found.fndesc.llvm_func_name))


def compile_with(kernel: Any, first: Any) -> None:
    """Compile the kernel as it has been bound so far, but with this as its first argument."""
    for bound, *numbers in list(kernel.signatures):
        inside = types.BaseTuple.from_types([_typed(_flatten(first, [])), *bound.inside.types[1:]])
        kernel.compile((_Bound(inside), *numbers))


def _word(builder: Any, address: Any, place: int) -> Any:
    first = builder.inttoptr(address, _WORD.as_pointer())
    return builder.load(builder.gep(first, [_WORD(place)]))


def _read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = [_read(context, builder, part, words) for part in kind]
        return context.make_tuple(builder, kind, parts)
    if not isinstance(kind, types.Array):
        return context.cast(builder, next(words), types.int64, kind)
    array = context.make_array(kind)(context, builder)
    data, *shape = (next(words) for _ in range(1 + kind.ndim))
    strides = [size := _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(data, array.data.type)
    return populate_array(array, data, shape, strides, size, None)._getvalue()


def _opening(_: Any, bound: Any) -> Any:
    def build(context: Any, builder: Any, call: Any, values: Any) -> Any:
        words = (_word(builder, values[0], place) for place in count(1))
        return _read(context, builder, bound.inside, words)

    return bound.inside(bound), build


def _invoking(_: Any, address: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, call: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(types.int64, call.args)
        entry = builder.inttoptr(_word(builder, values[0], 0), kind.as_pointer())
        return context.call_conv.call_function(builder, entry, types.int64, call.args, values)[1]

    return types.int64(types.int64, types.int64, types.int64), build


opened = cast(
    Callable[[Any], Any], (lambda bound: bound) if config.DISABLE_JIT else intrinsic(_opening)
)
invoke = cast(
    Callable[[Any, int, int], int],
    (lambda address, a, b: address(a, b)) if config.DISABLE_JIT else intrinsic(_invoking),
)


@bare_kernel
def _invoked(address: Any, a: int, b: int) -> int:
    return invoke(address, a, b)
