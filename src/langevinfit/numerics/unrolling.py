"""Steps of a kernel on small matrices of tangents, compiled without loops for the usual sizes.

A step is `function(sizes, given, own, here, leads)`, and works on one SIMD vector of tangents:

    sizes   a tuple of integers, which bound all its loops
    given   numbers and contiguous arrays, in plain or named tuples
    own     the index of that vector
    here    the index of a vector in arrays that are only room to work in
    leads   whether it is the first vector, whose place 0 holds the values

For `fixed` sizes the function is run once in Python, on stand-ins that emit LLVM's instructions. So
its loops unroll, and what it keeps `here` stays in registers. It may then use only + - * /,
`np.sqrt` and indexing, branch only on `sizes` and `leads`, and not read through one array what it
wrote through another. For any other sizes Numba compiles the same source as it stands.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from langevinfit.numerics.compiling import inlined
from langevinfit.numerics.simd import (
    BATCH,
    INLINED,
    INSTRUCTIONS,
    WIDTH,
    batch,
    held,
    keep_small,
    splat,
    vector,
)

Sizes = tuple[Any, ...]
_WORD, _PLACE = ir.IntType(64), ir.IntType(32)


def fixed(sizes: Sequence[int]) -> Sizes:
    """Sizes as the lengths of tuples, which the compiler knows. A kernel compiles anew for each."""
    return tuple(((),) * size for size in sizes)


def lengths(sizes: Sizes) -> tuple[int, ...]:
    """The integers that some sizes stand for, `fixed` or not."""
    return tuple(len(size) if isinstance(size, tuple) else size for size in sizes)


def over_tangents(function: Callable[..., None]) -> Callable[[Sizes, Any, int], None]:
    """Makes `run(sizes, given, count)` of a step, for kernels to call on so many tangents."""
    step, lead, follow = inlined(function), _traced(function, True), _traced(function, False)

    def run(sizes, given, count):  # type: ignore[no-untyped-def]
        own, batched = lengths(sizes), WIDTH + ((count - WIDTH) & -BATCH)
        step(own, given, vector(0), vector(0), True)
        for tangent in range(WIDTH, batched, BATCH):
            step(own, given, batch(tangent), batch(0), False)
        for tangent in range(batched, count, WIDTH):
            step(own, given, vector(tangent), vector(0), False)

    def unrolled(sizes, given, count):  # type: ignore[no-untyped-def]
        lead(sizes, given, 0)
        for tangent in range(WIDTH, count, WIDTH):
            follow(sizes, given, tangent)

    overload(run, jit_options=INLINED)(
        lambda sizes, given, count: unrolled if _are_fixed(sizes) else run
    )
    return run


def _are_fixed(sizes: Any) -> bool:
    return isinstance(sizes[0], types.BaseTuple)


@intrinsic  # type: ignore[untyped-decorator]
def _lengths(_: Any, sizes: Any) -> Any:
    def build(context: Any, builder: Any, call: Any, values: Any) -> Any:
        keep_small(builder)
        if _are_fixed(sizes):
            return context.make_tuple(builder, call.return_type, [_WORD(len(own)) for own in sizes])
        return values[0]

    return types.UniTuple(types.int64, len(sizes))(sizes), build


@overload(lengths, inline="always")
def _compiled_lengths(sizes):  # type: ignore[no-untyped-def]
    return lambda sizes: _lengths(sizes)


def _traced(function: Callable[..., None], leads: bool) -> Callable[[Sizes, Any, int], None]:
    def typed(_: Any, sizes: Any, given: Any, start: Any) -> Any:
        def build(context: Any, builder: Any, call: Any, values: Any) -> None:
            own, stand_ins = _Vector(values[2]), _stand_in(context, builder, given, values[1])
            function(tuple(map(len, sizes)), stand_ins, own, _HERE, leads)

        return types.void(sizes, given, types.int64), build

    return cast(Any, intrinsic(typed))


def _stand_in(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        found = [_stand_in(context, builder, *part) for part in parts]
        return kind.instance_class(*found) if isinstance(kind, types.BaseNamedTuple) else (*found,)
    if isinstance(kind, types.Array):
        return _Array(builder, context, kind, context.make_array(kind)(context, builder, value))
    return _Number(builder, value)


class _Vector:
    """Stands for the index of a SIMD vector."""

    def __init__(self, value: Any) -> None:
        self.value = value


_HERE = _Vector(None)


class _Number:
    """Stands for a number or a SIMD vector."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self.value = builder, value

    def sqrt(self) -> "_Number":
        root = self._builder.module.declare_intrinsic("llvm.sqrt", [self.value.type])
        return _Number(self._builder, self._builder.call(root, [self.value]))

    def combined(self, instruction: str, other: Any, order: int) -> "_Number":
        both = [self.value, _emitted(other)][::order]
        if both[0].type != both[1].type:
            both = [splat(self._builder, value) for value in both]
        emit = getattr(self._builder, instruction)
        return _Number(self._builder, emit(*both, flags=["contract"]))


def _emitted(number: Any) -> Any:
    return number.value if isinstance(number, _Number) else ir.DoubleType()(float(number))


def _operator(instruction: str, order: int) -> Callable[[_Number, Any], _Number]:
    return lambda self, other: self.combined(instruction, other, order)


for _name, _instruction in INSTRUCTIONS.items():
    setattr(_Number, f"__{_name}__", _operator(_instruction, 1))
    setattr(_Number, f"__r{_name}__", _operator(_instruction, -1))


class _Array:
    """Stands for an array. It remembers each element, so none is loaded twice."""

    def __init__(self, builder: Any, context: Any, kind: Any, array: Any) -> None:
        assert kind.layout == "C"
        self._builder, self._place = builder, (context, builder, kind, array)
        self._known: dict[tuple[Any, ...], Any] = {}

    def __getitem__(self, index: Any) -> _Number:
        builder, index = self._builder, index if isinstance(index, tuple) else (index,)
        if index[-1] == 0 and (kept := self._known.get((*index[:-1], _HERE))) is not None:
            return _Number(builder, builder.extract_element(kept, _PLACE(0)))
        if index not in self._known:
            kind = held(WIDTH) if isinstance(index[-1], _Vector) else ir.DoubleType()
            self._known[index] = builder.load(self._address(index, kind), align=8, typ=kind)
        return _Number(builder, self._known[index])

    def __setitem__(self, index: Any, number: Any) -> None:
        index, value = index if isinstance(index, tuple) else (index,), _emitted(number)
        if isinstance(index[-1], _Vector):
            value = splat(self._builder, value)
        self._known[index] = value
        if index[-1] is not _HERE:
            self._builder.store(value, self._address(index, value.type), align=8)

    def _address(self, index: tuple[Any, ...], kind: Any) -> Any:
        places = [_WORD(own) if isinstance(own, int) else own.value for own in index]
        first = cgutils.get_item_pointer(*self._place, places)
        return self._builder.bitcast(first, kind.as_pointer())
