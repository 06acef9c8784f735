"""The sums over each point's neighbours, averaged over the Gaussian states of both.

Vectors are padded to three components and passed as tuples, which keeps them in registers. A row of
`place` holds a position as a parabola in time (9 numbers) and its covariance (xx, yy, zz, xy, xz,
yz). A row of `carried` holds a velocity or an angle likewise, and then its covariance with the
position (9 numbers). For an angle, the last of those is its variance.
"""

from typing import Any

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import inlined
from langevinfit.terms.functions.pair_tables import CELLS, LEVELS, OVERHANG, WIDEST

Vector = tuple[float, float, float]
TwoArrays = tuple[Floats, Floats]
_RADIAL, _ALIGNING = 0, 1  # places in `KINDS`
_NOTHING = (0.0, 0.0, 0.0)

# Pairs go through the steps below in batches, since short loops overlap and vectorise where one
# long one cannot. The room for a batch has a row of fixed length for each quantity.
_BATCH = 136
_N, _COV, _CORNERS, _G, _SHARED = range(0, 15 * _BATCH, 3 * _BATCH)  # three rows each
_DAMPING, _OWNER, _R, _ALONG, _ACROSS = range(15 * _BATCH, 20 * _BATCH, _BATCH)
_SOFT, _CELL, _LEVEL, _VALUE, _SLOPE, ROOM = range(20 * _BATCH, 26 * _BATCH, _BATCH)


@inlined
def pair_sums(
    kind: int,
    own: TwoArrays,
    others: TwoArrays,
    lists: tuple[Ints, Ints, Ints],
    time: Floats,
    roles: Ints,
    box: Vector,
    span: float,
    tables: TwoArrays,
    room: Floats,
    out: TwoArrays,
) -> None:
    """Add up k(r) g over each point's neighbours, with its derivatives, into `out`.

    `tables` hold k and dk/dr, and dk/dtheta, with one row for each level and cell. `roles` has
    bit 1 set for a row that feels the force and bit 2 for one that exerts it, and bits 4 and 8 for
    the reverse direction.

    `out` takes, as (5, 3, points): the force, its derivatives by each component of the own
    position, and the factor of the own velocity or angle; then dF/dtheta, (parameters, 3, points).
    """
    (place, carried), (places, carrieds), (rows, first, other) = own, others, lists
    inverse = _inverse(box[0]), _inverse(box[1]), _inverse(box[2])
    farthest, m = (0.999 * OVERHANG * span) ** 2, 0
    for k in range(len(rows)):
        s, wanted = time[k], 2 * (roles[rows[k]] & 5)
        here, diagonal, corners = _three(place, k, 0), _three(place, k, 9), _three(place, k, 12)
        for slot in range(first[rows[k]], first[rows[k] + 1]):
            j = np.uintp(other[np.uintp(slot)])  # unsigned indices spare the test for negative ones
            apart = _shortest(_plus(here, -1.0, _at(places, j, s)), box, inverse)
            if not (roles[j] & wanted and 0 < _dot(apart, apart) < farthest):
                continue
            _put(room, _N + m, apart)
            _put(room, _COV + m, _plus(diagonal, 1.0, _three(places, j, 9)))
            _put(room, _CORNERS + m, _plus(corners, 1.0, _three(places, j, 12)))
            if kind != _RADIAL:
                _put(room, _G + m, _plus(_at(carrieds, j, s), -1.0, _three(carried, k, 0)))
                shared = _shared_along(carried, k, apart), _shared_along(carrieds, j, apart)
                _put(room, _SHARED + m, _plus(shared[0], 1.0, shared[1]))
                room[np.uintp(_DAMPING + m)] = carried[k, 17] + carrieds[j, 17]
            room[np.uintp(_OWNER + m)], m = k, m + 1
            if m == _BATCH:
                m = _finish(kind, room, m, span, tables, out)
    _finish(kind, room, m, span, tables, out)


@inlined
def _finish(
    kind: int, room: Floats, count: int, span: float, tables: TwoArrays, out: TwoArrays
) -> int:
    _measure(room, count, 1 / span)
    _look_up(room, count, tables[0])
    start = 0
    for end in range(1, count + 1):
        if end == count or _one(room, _OWNER + end) != _one(room, _OWNER + start):
            k = int(_one(room, _OWNER + start))
            _add_forces(kind, room, start, end, out[0], k)
            for column in range(len(out[1])):
                _add(out[1], column, k, _term(room, start, end, tables[1], column, kind))
            start = end
    return 0


@inlined
def _measure(room: Floats, count: int, scale: float) -> None:
    """Work out the geometry of each pair in a batch, whose separation has the covariance C.

    That is the distance r and the direction n; C n, and the variances along and across n; and the
    cell and the level in the table, each with the part of the way to the next.
    """
    for m in range(count):
        apart = _get(room, _N + m)
        (xx, yy, zz), (xy, xz, yz) = _get(room, _COV + m), _get(room, _CORNERS + m)
        r = np.sqrt(_dot(apart, apart))
        n = _plus(_NOTHING, 1 / r, apart)
        Cn = _dot((xx, xy, xz), n), _dot((xy, yy, yz), n), _dot((xz, yz, zz), n)
        along = _dot(Cn, n)
        across, size = xx + yy + zz - along, abs(along) * (scale / WIDEST) ** 2
        size = (size if size < 0.9999 else 0.9999) * LEVELS**4
        level, cell = np.floor(np.sqrt(np.sqrt(size))), r * scale * (CELLS / OVERHANG) - 0.5
        below, above = level * level, (level + 1) * (level + 1)
        level += (size - below * below) / (above * above - below * below)
        _put(room, _N + m, n)
        _put(room, _COV + m, Cn)
        _put(room, _R + m, (r, along, across))
        _put(room, _SOFT + m, (1 / (r * r + abs(across) / 2), cell if cell > 0 else 0.0, level))


@inlined
def _look_up(room: Floats, count: int, table: Floats) -> None:
    """Interpolate k and dk/dr for each pair, at its distance and its variance along n.

    A negative variance is a reflection: twice the sharp kernel less the smooth one.
    """
    for m in range(count):
        cell, level = _one(room, _CELL + m), _one(room, _LEVEL + m)
        row, u, w = int(level) * CELLS + int(cell), cell - int(cell), level - int(level)
        (k0, s0), (k1, s1) = _between(table, row, u), _between(table, row + CELLS, u)
        value, slope = k0 + w * (k1 - k0), s0 + w * (s1 - s0)
        if _one(room, _ALONG + m) < 0:
            k0, s0 = _between(table, int(cell), u)
            value, slope = 2 * k0 - value, 2 * s0 - slope
        room[np.uintp(_VALUE + m)], room[np.uintp(_SLOPE + m)] = value, slope


@inlined
def _add_forces(kind: int, room: Floats, start: int, end: int, out: Floats, k: int) -> None:
    """Add the forces of these pairs on point k, and their derivatives by its state, to `out`.

    Smoothing across n adds (across / 2) k'/r to a scalar kernel, and more to a radial force.
    """
    force = by_x = by_y = by_z = _NOTHING
    hoop = drag = 0.0
    for m in range(start, end):
        n, (r, along, across) = _get(room, _N + m), _get(room, _R + m)
        value, slope, soft = _one(room, _VALUE + m), _one(room, _SLOPE + m), _one(room, _SOFT + m)
        if kind == _RADIAL:
            g, second, turning = n, (slope * r - value) * soft, value * r * soft
            force = _plus(force, second, _get(room, _COV + m))
            force = _plus(force, value - second * (along - across / 2), n)
            slope, hoop = slope - turning, hoop + turning
        else:
            g, shared, turn = _get(room, _G + m), _get(room, _SHARED + m), 1.0
            if kind != _ALIGNING:
                damping = np.exp(-_one(room, _DAMPING + m) / 2)
                g, turn = (damping * np.sin(g[0]), 0.0, 0.0), damping * np.cos(g[0])
                shared = shared[0] * turn, 0.0, 0.0
                _put(room, _G + m, g)
            value += across / 2 * slope * r * soft
            force, drag = _plus(_plus(force, value, g), -slope / r, shared), drag - value * turn
        by_x, by_y = _plus(by_x, slope * n[0], g), _plus(by_y, slope * n[1], g)
        by_z = _plus(by_z, slope * n[2], g)
    _add(out, 0, k, force)
    _add(out, 1, k, _plus(by_x, hoop, (1.0, 0.0, 0.0)))
    _add(out, 2, k, _plus(by_y, hoop, (0.0, 1.0, 0.0)))
    _add(out, 3, k, _plus(by_z, hoop, (0.0, 0.0, 1.0)))
    _add(out, 4, k, (drag, drag, drag))


@inlined
def _term(room: Floats, start: int, end: int, table: Floats, column: int, kind: int) -> Vector:
    """Sum dF/dtheta of one parameter over these pairs, from the nearest entries of the table.

    It only weighs the residuals, so it needs no interpolation.
    """
    total, direction = _NOTHING, _N if kind == _RADIAL else _G
    for m in range(start, end):
        cell, level = int(_one(room, _CELL + m) + 0.5), int(_one(room, _LEVEL + m) + 0.5)
        value = table[np.uintp(level * CELLS + cell), np.uintp(column)]
        if _one(room, _ALONG + m) < 0:
            value = 2 * table[cell, column] - value
        total = _plus(total, value, _get(room, direction + m))
    return total


@inlined
def _between(table: Floats, row: int, u: float) -> tuple[float, float]:
    i, j = np.uintp(row), np.uintp(row + 1)
    value = table[i, 0] + u * (table[j, 0] - table[i, 0])
    return value, table[i, 1] + u * (table[j, 1] - table[i, 1])


@inlined
def _one(room: Floats, at: int) -> float:
    return room[np.uintp(at)]


@inlined
def _get(room: Floats, at: int) -> Vector:
    return _one(room, at), _one(room, at + _BATCH), _one(room, at + 2 * _BATCH)


@inlined
def _put(room: Floats, at: int, vector: Vector) -> None:
    room[np.uintp(at)], room[np.uintp(at + _BATCH)], room[np.uintp(at + 2 * _BATCH)] = vector


@inlined
def _shortest(apart: Vector, box: Vector, inverse: Vector) -> Vector:
    return (
        apart[0] - box[0] * np.rint(apart[0] * inverse[0]),
        apart[1] - box[1] * np.rint(apart[1] * inverse[1]),
        apart[2] - box[2] * np.rint(apart[2] * inverse[2]),
    )


@inlined
def _inverse(side: float) -> float:
    return 1 / side if side else 0.0


@inlined
def _at(path: Floats, i: Any, s: float) -> Vector:
    return _plus(_three(path, i, 0), s, _plus(_three(path, i, 3), s, _three(path, i, 6)))


@inlined
def _shared_along(carried: Floats, i: Any, n: Vector) -> Vector:
    """The covariance of a velocity, or an angle, with the position along n."""
    x, y, z = _three(carried, i, 9), _three(carried, i, 12), _three(carried, i, 15)
    return _dot(x, n), _dot(y, n), _dot(z, n)


@inlined
def _three(array: Floats, i: Any, column: int) -> Vector:
    return array[i, column], array[i, column + 1], array[i, column + 2]


@inlined
def _add(out: Floats, row: int, k: int, vector: Vector) -> None:
    out[row, 0, k] += vector[0]
    out[row, 1, k] += vector[1]
    out[row, 2, k] += vector[2]


@inlined
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
