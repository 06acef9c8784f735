"""The sums over each point's neighbours, averaged over the Gaussian states of both.

Vectors are padded to three components and passed as tuples, which keeps them in registers. A row of
`place` holds a position as a parabola in time (9 numbers) and its covariance (xx, yy, zz, xy, xz,
yz). A row of `carried` holds a velocity or an angle likewise, and then its covariance with the
position (9 numbers). For an angle, the last of those is its variance. A neighbour's `place` ends
with the rate at which its covariance grows.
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
_SOFT, _CELL, _LEVEL, _VALUE, _SLOPE, _SLOT, ROOM = range(20 * _BATCH, 27 * _BATCH, _BATCH)


@inlined
def pair_sums(
    kind: int,
    own: TwoArrays,
    others: TwoArrays,
    lists: tuple[Ints, Ints, Ints],
    links: tuple[Ints, Floats],
    time: Floats,
    roles: Ints,
    box: Vector,
    span: float,
    tables: TwoArrays,
    room: Floats,
    out: Any,
) -> None:
    """Add up k(r) g over each point's neighbours, with its derivatives, into `out`.

    `tables` hold k and dk/dr, and dk/dtheta, with one row for each level and cell. `roles` has
    bit 1 set for a row that feels the force and bit 2 for one that exerts it, and bits 4 and 8 for
    the reverse direction. `links` gives each slot of the lists, if any, a row of 6 numbers: the
    rate at which the pair's correlation takes from the covariance of its separation.

    `out` takes, as (5, 3, points): the force, its derivatives by each component of the own
    position, and the factor of the own velocity or angle; then dF/dtheta, (parameters, 3, points);
    then the two arrays of a `Response`, which may have no rows, and the `units` and `at` of
    `_add_slopes`.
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
            variances = _plus(diagonal, 1.0, _three(places, j, 9))
            covariances = _plus(corners, 1.0, _three(places, j, 12))
            if len(links[0]):
                link = np.uintp(links[0][np.uintp(slot)])
                growth = _plus(_three(places, j, 15), -1.0, _three(links[1], link, 0))
                variances = _plus(variances, s, growth)
                growth = _plus(_three(places, j, 18), -1.0, _three(links[1], link, 3))
                covariances = _plus(covariances, s, growth)
            _put(room, _COV + m, variances)
            _put(room, _CORNERS + m, covariances)
            if kind != _RADIAL:
                _put(room, _G + m, _plus(_at(carrieds, j, s), -1.0, _three(carried, k, 0)))
                shared = _shared_along(carried, k, apart), _shared_along(carrieds, j, apart)
                _put(room, _SHARED + m, _plus(shared[0], 1.0, shared[1]))
                room[np.uintp(_DAMPING + m)] = carried[k, 17] + carrieds[j, 17]
            room[np.uintp(_OWNER + m)], room[np.uintp(_SLOT + m)], m = k, slot, m + 1
            if m == _BATCH:
                m = _finish(kind, room, m, span, tables, out)
    _finish(kind, room, m, span, tables, out)


@inlined
def _finish(kind: int, room: Floats, count: int, span: float, tables: TwoArrays, out: Any) -> int:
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
    if len(out[2][0]):
        _add_slopes(kind, room, count, out[2][0], out[3], out[4])
        if kind == _RADIAL:
            _add_second_order(room, count, span, tables[0], out[2][1], out[3][1], out[4][2])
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

    Smoothing across n adds (across / 2) k'/r to a scalar kernel, and more to a radial force. Each
    pair's slope and value become the factors of g n^T and of the identity in dF_i/dz_j.
    """
    force = by_x = by_y = by_z = _NOTHING
    hoop = drag = 0.0
    for m in range(start, end):
        n, (r, along, across) = _get(room, _N + m), _get(room, _R + m)
        value, slope, soft = _one(room, _VALUE + m), _one(room, _SLOPE + m), _one(room, _SOFT + m)
        if kind == _RADIAL:
            g, second = n, (slope * r - value) * soft
            turning = slope - second * r  # k / r, which tends to k' within the smoothing's width
            force = _plus(force, second, _get(room, _COV + m))
            force = _plus(force, value - second * (along - across / 2), n)
            slope, hoop, value = slope - turning, hoop + turning, -turning
        else:
            g, shared, turn = _get(room, _G + m), _get(room, _SHARED + m), 1.0
            if kind != _ALIGNING:
                damping = np.exp(-_one(room, _DAMPING + m) / 2)
                g, turn = (damping * np.sin(g[0]), 0.0, 0.0), damping * np.cos(g[0])
                shared = shared[0] * turn, 0.0, 0.0
                _put(room, _G + m, g)
            value += across / 2 * slope * r * soft
            force, value = _plus(_plus(force, value, g), -slope / r, shared), value * turn
            drag -= value
        room[np.uintp(_VALUE + m)], room[np.uintp(_SLOPE + m)] = value, -slope
        by_x, by_y = _plus(by_x, slope * n[0], g), _plus(by_y, slope * n[1], g)
        by_z = _plus(by_z, slope * n[2], g)
    _add(out, 0, k, force)
    _add(out, 1, k, _plus(by_x, hoop, (1.0, 0.0, 0.0)))
    _add(out, 2, k, _plus(by_y, hoop, (0.0, 1.0, 0.0)))
    _add(out, 3, k, _plus(by_z, hoop, (0.0, 0.0, 1.0)))
    _add(out, 4, k, (drag, drag, drag))


@inlined
def _add_slopes(
    kind: int,
    room: Floats,
    count: int,
    out: Floats,
    units: TwoArrays,
    at: tuple[int, int, int, int],
) -> None:
    """Add each pair's dF_i/dz_j to its slot of `out`, (slots, forced, n), in standard units.

    `units` are those of the state, and one over those of the force. `at` is the first axis of the
    force, their number, the number of spatial axes, and the first component that g compares.
    """
    (axis, moved, space, compared), (state, per_force) = at, units
    for m in range(count):
        slot, direction = np.uintp(_one(room, _SLOT + m)), _N if kind == _RADIAL else _G
        for a in range(moved):
            row, column = np.uintp(axis + a), np.uintp(compared + a)
            slope = _one(room, _SLOPE + m) * _one(room, direction + a * _BATCH + m) * per_force[row]
            for b in range(space):
                out[slot, row, b] += slope * _one(room, _N + b * _BATCH + m) * state[b]
            out[slot, row, column] += _one(room, _VALUE + m) * state[column] * per_force[row]


@inlined
def _add_second_order(
    room: Floats, count: int, span: float, table: Floats, out: Floats, unit: Floats, space: int
) -> None:
    """Add tr(F_a'' C F_b'' C) of each radial pair, times `unit` twice, to its owner's row of `out`.

    The force along n curves as k'' along n, and as (k / r)' across it. The force across n has only
    the mixed derivative, which is (k / r)' too.
    """
    per_cell, per_axis = CELLS / (OVERHANG * span), 1 / max(space - 1, 1)
    for m in range(count):
        (r, along, across), (soft, cell, level) = _get(room, _R + m), _get(room, _SOFT + m)
        row, w = np.uintp(int(level) * CELLS + int(cell)), level - int(level)
        above, one = row + np.uintp(CELLS), np.uintp(1)
        curve = (1 - w) * (table[row + one, 1] - table[row, 1])
        curve += w * (table[above + one, 1] - table[above, 1])
        along, across = max(along, 0.0), max(across, 0.0)
        mixed = (_one(room, _SLOPE + m) * r * soft) ** 2 * across * per_axis
        sideways, k = 2 * mixed * along, np.uintp(_one(room, _OWNER + m))
        excess = (curve * per_cell * along) ** 2 + mixed * across - sideways
        for a in range(space):
            part = excess * _one(room, _N + a * _BATCH + m) * unit[a]
            for b in range(space):
                out[k, a, b] += part * _one(room, _N + b * _BATCH + m) * unit[b]
            out[k, a, a] += sideways * unit[a] ** 2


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
