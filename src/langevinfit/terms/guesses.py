"""Plausible values for a formula's parameters, from their dimensions and the scales of the data.

The terms of a sum are of one size, and the argument of a function is of order one. In logarithms
these are linear equations for the sizes of the parameters. So the guesses follow the user's units.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program, value_of
from langevinfit.expressions.tree import ZERO, Expr, name, total, walk
from langevinfit.numerics.arrays import Floats, Mask

_DECADES = 1.2  # on either side of a parameter's size
_NEGATIVE = 0.25  # the share of negative guesses


def linear_parameters(outputs: Sequence[Expr], names: Sequence[str], among: Mask) -> Mask:
    """Parameters in which the outputs are jointly linear, so that they need no guess."""
    chosen: set[str] = set()
    for word in (word for word, wanted in zip(names, among, strict=True) if wanted):
        slopes = [derivative(expr, word) for expr in outputs]
        if set(slopes) - {ZERO} and all(s.names.isdisjoint({word, *chosen}) for s in slopes):
            chosen.add(word)
    return np.array([word in chosen for word in names], bool)


def logarithms(outputs: Sequence[Expr], names: Sequence[str]) -> Mask:
    """Parameters that only stand as g does in exp(g), which may then have any size."""
    others = (arg for part in walk(outputs) if part.op != "exp" for arg in part.args)
    plain = {own.text for own in (*outputs, *others) if own.op == "name"}
    return np.array([word not in plain for word in names], bool)


class Guesser:
    """Draws starting values for a formula's parameters. `data` has a sample of each variable."""

    def __init__(
        self,
        outputs: Sequence[Expr],
        names: Sequence[str],
        data: Mapping[str, Floats],
        logs: Mask | None = None,
    ) -> None:
        """The parameters among the `logs` are guessed as `logarithms`."""
        self._outputs, self._names, self._data = outputs, list(names), data
        self._equations: list[Floats] = []  # each says row @ (log sizes, 1) = 0
        self._locations: dict[str, Floats] = {}
        self._logs = np.zeros(len(names), bool) if logs is None else logs
        self._size = cache(self._log_size)
        self._totals = [self._size(expr) for expr in outputs]

    def relaxes(self, output: int, word: str, time: float) -> None:
        """Take it as known that this output changes the parameter by its own size in this time."""
        if self._outputs[output].names:
            self._equations.append(
                self._totals[output] - self._size(name(word)) + self._constant(time)
            )

    def middles(self) -> Floats:
        """Of the data among which each parameter lies, as c does in x - c; else NaN."""
        return np.array([np.median(self._locations.get(word, np.nan)) for word in self._names])

    def sizes(self, output_sizes: Floats) -> Floats:
        """Of each parameter, or for a logarithm of its changes."""
        return np.where(self._logs, 1.0, self._magnitudes(output_sizes))

    def _magnitudes(self, output_sizes: Floats) -> Floats:
        """Of each parameter, or for a logarithm of its exponential."""
        pairs = zip(self._totals, output_sizes, self._outputs, strict=True)
        ends = [row - self._constant(size) for row, size, expr in pairs if size and expr.names]
        system = np.array([*self._equations, *ends, self._constant(1.0)])
        return np.exp(np.linalg.lstsq(system[:, :-1], -system[:, -1])[0])

    def draw(self, count: int, least: Floats, most: Floats, rates: Sequence[float]) -> Floats:
        """Draw guesses, (count, parameters), for outputs of a size between `least` and `most`.

        `rates` are the angular frequencies that the data show in time.
        """
        rng, shape = np.random.default_rng(0), (count, len(self._names))
        share = rng.random((count, 1))
        draws = self._magnitudes(least) ** share * self._magnitudes(most) ** (1 - share)
        draws *= 10 ** rng.uniform(-_DECADES, _DECADES, shape)
        draws *= np.where(rng.random(shape) < _NEGATIVE, -1, 1)
        draws[:, self._logs] = np.log(np.abs(draws[:, self._logs]))
        for word, values in self._locations.items():
            chosen = rng.random(count) < 0.7
            draws[chosen, self._names.index(word)] = np.quantile(values, rng.random(chosen.sum()))
        for word, slope in self._frequencies().items() if len(rates) else ():
            # The frequency is proportional to the parameter, or to its inverse.
            one, two = (abs(value_of(slope, {word: value})) for value in (1.0, 2.0))
            wanted = rng.choice(rates, count) / one
            draws[:, self._names.index(word)] = wanted if two > one else 1 / wanted
        return draws

    def _frequencies(self) -> dict[str, Expr]:
        waves = (part for part in walk(self._outputs) if part.op in ("sin", "cos"))
        slopes = (derivative(wave.args[0], "t") for wave in waves)
        simple = {min(slope.names): slope for slope in slopes if len(slope.names) == 1}
        return {word: slope for word, slope in simple.items() if word in self._names}

    def _constant(self, size: float) -> Floats:
        return np.append(np.zeros(len(self._names)), np.log(size) if 0 < size < np.inf else 0.0)

    def _values(self, expr: Expr) -> Floats:
        values = Program([expr])(self._data, len(self._data[min(self._data)]))[0]
        return values[np.isfinite(values)] if np.isfinite(values).any() else np.ones(1)

    def _log_size(self, expr: Expr) -> Floats:
        if expr.names.isdisjoint(self._names):
            return self._constant(np.sqrt(np.mean(self._values(expr) ** 2)))
        if expr.op == "name":
            return np.eye(len(self._names) + 1)[self._names.index(expr.text)]
        sizes, last = [self._size(arg) for arg in expr.args], expr.args[-1]
        if expr.op == "exp" and last.op == "name" and self._logs[self._names.index(last.text)]:
            return sizes[0]
        if expr.op in ("+", "min", "max", "abs"):
            sizes = (expr.op == "+" and self._as_location(expr)) or sizes
            self._equations += [size - sizes[0] for size in sizes[1:]]
            return sizes[0]
        if expr.op in ("*", "/"):
            return sizes[0] + (sizes[1] if expr.op == "*" else -sizes[1])
        if expr.op == "sqrt" or (expr.op == "^" and not last.names):
            return sizes[0] * (value_of(last) if expr.op == "^" else 0.5)
        if not expr.jumps and expr.op not in ("atan2", "log", "log10"):
            self._equations.append(sizes[-1])
        return sizes[0] if expr.op == "^" else self._constant(1.0)

    def _as_location(self, expr: Expr) -> list[Floats]:
        """In x - c, c may lie anywhere in the data, and the size is their standard deviation."""
        free = [arg for arg in expr.args if not arg.names.isdisjoint(self._names)]
        bare = -free[0] if free[0].is_negation else free[0]
        if len(free) > 1 or bare.op != "name":
            return []
        values = self._values(total(arg for arg in expr.args if arg is not free[0]))
        if not np.ptp(values):
            return []
        self._locations[bare.text] = values if free[0].is_negation else -values
        return [self._constant(values.std()), self._size(bare)]
