"""SIMD vectors: arithmetic on eight numbers at once, inside kernels.

With `k = vector(start)`, `a[i, k]` stands for `a[i, start:start + 8]`, held in vector registers.
The loops around it may then be as short as a state is, which would defeat the compiler's own
vectorisation. `batch(start)` stands for several vectors in a row: they share the cost of those
loops, and their sums do not wait for each other. No bounds are checked, and the last axis must be
contiguous. A kernel stays in bounds by having that axis `padded`, or by `batch_within` under
`run_vectorised`. The tests run the kernels uncompiled, with every vector checked.

This needs Numba 0.61 or later, and has been tested with 0.61 and 0.68. From `numba.extending` it
uses `intrinsic`, `overload`, `type_callable`, `lower_builtin`, `register_model` and
`models.PrimitiveModel`, and it emits LLVM IR through `llvmlite.ir`. It also relies on internals,
which are the first to check when Numba changes: `context.make_array`, the option `_nrt`, and
`get_item_pointer`, `unpack_tuple` and `get_or_insert_function` from `numba.core.cgutils`.
"""

import operator
from collections.abc import Callable, Sequence
from ctypes import addressof, c_double
from math import prod
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.compiling import inlined

WIDTH, BATCH = 8, 32
_FEW = 4096  # numbers
_FRESH = np.repeat([0.0, 1.0], BATCH)
INLINED = {"_nrt": False, "forceinline": True}
INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}  # LLVM's names


class _Sized(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"SIMD{type(self).__name__}_{width}")


class _Vector(_Sized):
    """The value of `a[i, k]`."""


class _Index(_Sized):
    """The index `k`."""


def held(width: int) -> Any:
    return ir.VectorType(ir.DoubleType(), width)


register_model(_Vector)(lambda host, kind: models.PrimitiveModel(host, kind, held(kind.width)))
register_model(_Index)(lambda host, kind: models.PrimitiveModel(host, kind, ir.IntType(64)))


def padded(count: int) -> int:
    """Rounded up to whole SIMD vectors."""
    return -(-count // WIDTH) * WIDTH


def aligned(shape: Sequence[int], allocate: Callable[[int], Floats] = np.zeros) -> Floats:
    """Zeros that start on a cache line. A vector that straddles two takes longer."""
    buffer = allocate((size := prod(shape)) + WIDTH)
    first = -addressof(c_double.from_buffer(buffer.data)) // 8 % WIDTH
    return buffer[first : first + size].reshape(shape)


def aligned_each(points: int, *shapes: Sequence[int]) -> list[Floats]:
    """One `aligned` array for each of these shapes per point."""
    return [aligned((*shape, points)) for shape in shapes]


def empty(shape: Sequence[int]) -> Floats:
    """An array to be filled. It is `aligned` if its rows then are too, and many enough to gain."""
    gains = shape[-1] % WIDTH == 0 and prod(shape) > _FEW
    return aligned(shape, np.empty) if gains else np.empty(shape)


def run_vectorised(
    kernel: Callable[..., None], fixed: Any, given: Any, shapes: Sequence[tuple[int, ...]]
) -> tuple[Floats, ...]:
    """Call `kernel(fixed, given, out)`, and return its outputs, which have these shapes per point.

    `given` holds arrays with the point last, or tuples of them. Too few points are repeated.
    """
    points = given[0].shape[-1]
    if 0 < points < BATCH:
        out = run_vectorised(kernel, fixed, _repeated(given, points), shapes)
        return tuple(part[..., :points].copy() for part in out)
    out = tuple([empty((*shape, points)) for shape in shapes])
    kernel(fixed, _each(np.ascontiguousarray, given), out)
    return out


def add_vectorised(
    kernel: Callable[..., None], fixed: Any, given: Any, sums: tuple[Floats, ...]
) -> None:
    """Call `kernel(fixed, given, sums)`, which adds what is `fresh` to these contiguous arrays."""
    if not 0 < (points := sums[0].shape[-1]) < BATCH:
        kernel(fixed, _each(np.ascontiguousarray, given), sums)
        return
    given, repeated = _repeated((given, sums), points)
    kernel(fixed, given, repeated)
    for part, found in zip(sums, repeated, strict=True):
        part[...] = found[..., :points]


def _repeated(arrays: Any, points: int) -> Any:
    again = np.arange(BATCH) % points
    return _each(lambda part: part.take(again, -1) if part.size else part, arrays)


def _each(function: Callable[[Floats], Floats], arrays: Any) -> Any:
    return tuple([_each(function, a) if type(a) is tuple else function(a) for a in arrays])


def splat(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if value.type == held(width):
        return value
    one = builder.insert_element(held(width)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), width)([0] * width))


def keep_small(builder: Any) -> None:
    """For a kernel with SIMD vectors: unrolling its short loops in part would only slow them."""
    builder.function.attributes.add("optsize")


def _start(context: Any, builder: Any, call: Any, values: Any) -> Any:
    keep_small(builder)
    return values[0]


def _marked(context: Any, builder: Any, call: Any, values: Any) -> None:
    keep_small(builder)


# The same, for a kernel to call if it names no vector itself.
stay_small = cast(
    Callable[[], None],
    (lambda: None) if config.DISABLE_JIT else intrinsic(lambda _: (types.void(), _marked)),
)


def _indexing(width: int) -> Callable[[int], slice]:
    return cast(Any, intrinsic(lambda _, start: (_Index(width)(types.int64), _start)))


vector, batch = _indexing(WIDTH), _indexing(BATCH)
broadcast = cast(
    Callable[[float], Floats],
    intrinsic(lambda _, x: (_Vector(WIDTH)(types.float64), lambda c, b, s, a: splat(b, *a))),
)
# As many zeros as an index stands for.
zeros = cast(
    Callable[[slice], Floats],
    intrinsic(lambda _, k: (_Vector(k.width)(k), lambda *_: held(k.width)(None))),
)


@inlined
def batch_within(start: int, points: int) -> slice:
    """The last batch overlaps the one before, so a kernel may add only what is `fresh`."""
    return batch(min(start, points - BATCH))


@inlined
def fresh(start: int, points: int) -> Floats:
    """For the points of `batch_within`: 0 if the batch before had them, and else 1."""
    return _FRESH[batch(min(points - start, BATCH))]


def _index(kind: Any) -> Any:
    return kind[-1] if isinstance(kind, types.BaseTuple) else kind


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    array, last = context.make_array(kinds[0])(context, builder, values[0]), _index(kinds[1])
    index = cgutils.unpack_tuple(builder, values[1]) if kinds[1] != last else [values[1]]
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(first, held(last.width).as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, call.args, values), align=8, typ=held(width))

    width = _index(index).width
    return _Vector(width)(array, index), build


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, call: Any, values: Any) -> None:
        address = _address(context, builder, call.args, values)
        builder.store(splat(builder, values[2], _index(call.args[1]).width), address, align=8)

    return types.void(array, index, value), build


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the SIMD vector after next. The processor itself follows only a few rows at once."""

    def build(context: Any, builder: Any, call: Any, values: Any) -> None:
        word, byte = ir.IntType(32), ir.IntType(8).as_pointer()
        ahead = builder.gep(_address(context, builder, call.args, values), [word(2)])
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.bitcast(ahead, byte), word(0), word(2), word(1)])

    return types.void(array, index), build


def _transposing(count: int) -> Callable[[Floats, int, int, Floats, int], None]:
    """target[t, place + r] = source[row + r, column + t], for one r or for a vector of them, and
    for a vector of t."""

    def plain(source, row, column, target, place):  # type: ignore[no-untyped-def]
        assert min(row, column, place) >= 0
        r, t = np.arange(count), np.arange(WIDTH)[:, None]
        target[t, place + r] = source[row + r, column + t]

    def build(context: Any, builder: Any, call: Any, values: Any) -> None:
        def address(array: int, *index: Any) -> Any:
            own = context.make_array(call.args[array])(context, builder, values[array])
            return cgutils.get_item_pointer(context, builder, call.args[array], own, index)

        each, order = [*map(ir.IntType(64), range(WIDTH))], ir.VectorType(ir.IntType(32), WIDTH)
        kind = held(WIDTH) if count > 1 else ir.DoubleType()
        places = [(r, each[0]) if count > 1 else (each[0], r) for r in each]
        starts = (address(0, *map(builder.add, values[1:3], own)) for own in places)
        rows = [builder.load(builder.bitcast(p, kind.as_pointer()), align=8) for p in starts]
        for bit in (1, 2, 4) * (count > 1):  # each round swaps a bit of the row and of the column
            low = [t + (WIDTH - bit) * bool(t & bit) for t in range(WIDTH)]
            picks = [order([t + (r & bit) for t in low]) for r in range(WIDTH)]
            rows = [
                builder.shuffle_vector(rows[r & ~bit], rows[r | bit], pick)
                for r, pick in enumerate(picks)
            ]
        for t, own in zip(each, rows, strict=True):
            builder.store(own, builder.bitcast(address(3, t, values[4]), kind.as_pointer()), 8)

    @intrinsic  # type: ignore[untyped-decorator]
    def moved(_: Any, source: Any, row: Any, column: Any, target: Any, place: Any) -> Any:
        return types.void(source, types.int64, types.int64, target, types.int64), build

    return plain if config.DISABLE_JIT else cast(Any, moved)


scatter, transpose_tile = _transposing(1), _transposing(WIDTH)


def _is_vector(array: Any, index: Any) -> bool:
    axes = len(index) if isinstance(index, types.BaseTuple) else 1
    return (
        bool(axes) and type(_index(index)) is _Index and (array.ndim, array.layout) == (axes, "C")
    )


@overload(operator.getitem, jit_options=INLINED)
def _getitem(array, index):  # type: ignore[no-untyped-def]
    return (lambda array, index: _load(array, index)) if _is_vector(array, index) else None


@overload(operator.setitem, jit_options=INLINED)
def _setitem(array, index, value):  # type: ignore[no-untyped-def]
    if not _is_vector(array, index):
        return None
    return lambda array, index, value: _store(array, index, value)


def _define(operation: Any, instruction: str) -> None:
    """Define an operator between two SIMD vectors, or a SIMD vector and a number."""
    number, kinds = types.float64, map(_Vector, (WIDTH, BATCH))
    results = {pair: v for v in kinds for pair in ((v, v), (v, number), (number, v))}

    def build(context: Any, builder: Any, call: Any, values: Any) -> Any:
        both = (splat(builder, value, call.return_type.width) for value in values)
        return getattr(builder, instruction)(*both, flags=["contract"])

    type_callable(operation)(lambda _: lambda a, b: results.get((a, b)))
    for pair in results:
        lower_builtin(operation, *pair)(build)


for _name, _instruction in INSTRUCTIONS.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)
