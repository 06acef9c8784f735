"""A force or a diffusion from any differentiable JAX function. Only that function is compiled."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.checks import as_numbers, whole_number
from langevinfit.errors import InputError
from langevinfit.models.cloud import averaged
from langevinfit.models.protocol import Field, Local, Model, Sites, When
from langevinfit.models.psf import PSF
from langevinfit.models.states import state_names
from langevinfit.models.units import Units
from langevinfit.tracks.tracks import Tracks

MAX_PARAMETERS = 5000
FLEXIBLE = 60  # with more parameters, a function is treated as a neural network
_CHUNK = 1024  # every call has this many points, so that each function compiles once


def from_jax(
    function: Callable[..., Any], params: Any, dim: int = 1, *, period: Any = None
) -> JaxFunction:
    """A model from `function(params, x)`, where x is one point, of shape (dim,).

    Further arguments without a default are filled by name: v (dim,), t, dataset or any input. A
    force returns (dim,); a diffusion a number, a diagonal or a symmetric matrix.

    params: any pytree of numbers, which also gives the starting values.
    period: after which the function repeats, if positions may arrive wrapped; one for all axes, or
        one for each, with None for those that do not repeat.
    """
    try:
        import jax  # noqa: F401
    except ImportError as error:
        raise InputError("from_jax needs JAX. Install langevinfit[jax].") from error
    compiled = Compiled(function, params, whole_number(dim, "dim"))
    lengths = as_numbers(np.nan if period is None else period, "period")
    if lengths.shape not in ((), (dim,)) or np.any(lengths <= 0):
        raise InputError("period must be a positive number, or one for each axis.")
    rank = 1 if compiled.shape == (dim,) or dim == 1 else 2
    return JaxFunction(compiled, rank, np.broadcast_to(lengths, dim))


class Compiled:
    """The user's function and its derivatives on rows of (x, v, inputs), in double precision."""

    def __init__(self, function: Callable[..., Any], params: Any, dim: int) -> None:
        import jax

        self._tree: Any
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(params)
        self._shapes = [np.shape(leaf) for _, leaf in leaves]
        self.function, self.dim, self.initial = function, dim, self.flatten(params)
        if not 0 < len(self.initial) <= MAX_PARAMETERS:
            raise InputError(f"params must hold from 1 to {MAX_PARAMETERS:,} numbers.")
        self.names = tuple(
            (jax.tree_util.keystr(path, simple=True, separator=".") or "theta")
            + f"[{','.join(map(str, index))}]" * bool(index)
            for (path, _), shape in zip(leaves, self._shapes, strict=True)
            for index in np.ndindex(shape)
        )
        further = list(inspect.signature(function).parameters.values())[2:]
        named = [p for p in further if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        wanted = [p.name for p in named if p.default is p.empty or p.name in ("v", "t")]
        self.velocity, self.inputs = "v" in wanted, [name for name in wanted if name != "v"]
        with jax.enable_x64(True):
            row = np.zeros(2 * dim + len(self.inputs))
            try:
                self.shape = jax.eval_shape(self._call, self.initial, row).shape
            except jax.errors.JAXTypeError as error:
                raise InputError(
                    "JAX cannot trace the function. Use jax.numpy in place of numpy, and "
                    "jax.numpy.where in place of if."
                ) from error
        if self.shape not in ((), (1,), (dim,), (dim, dim)):
            raise InputError(
                f"The function returns the shape {self.shape}. For one point, return ({dim},) as a "
                "force, or a number, a diagonal or a matrix as a diffusion. Is dim= right?"
            )
        self._kernels: dict[tuple[str, int], Callable[..., Any]] = {}

    def flatten(self, params: Any) -> Floats:
        leaves = [as_numbers(leaf, "params") for leaf in self._tree.flatten_up_to(params)]
        if [leaf.shape for leaf in leaves] != self._shapes:
            raise ValueError("the leaves have other shapes")
        return np.concatenate([np.zeros(0), *(leaf.ravel() for leaf in leaves)])

    def unflatten(self, theta: Any) -> Any:
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self._shapes)])
        spans = zip(ends, ends[1:], self._shapes, strict=False)
        return self._tree.unflatten(theta[a:b].reshape(shape) for a, b, shape in spans)

    def run(self, job: str, rank: int, theta: Floats, *arrays: Floats) -> Iterator[Floats]:
        """The job's result for each chunk of rows. The padding repeats a row, with no weight."""
        import jax

        if (job, rank) not in self._kernels:
            self._kernels[job, rank] = jax.jit(self._job(job, rank))
        for start in range(0, len(arrays[0]), _CHUNK):
            chunk = [array[start : start + _CHUNK] for array in arrays]
            if short := _CHUNK - len(chunk[0]):
                modes: Any = ("edge", "constant")
                chunk = [
                    np.pad(a, ((0, short), (0, 0)), m) for a, m in zip(chunk, modes, strict=False)
                ]
            with jax.enable_x64(True):
                out = np.asarray(self._kernels[job, rank](theta, *chunk))
            yield out if job == "pullback" else out[: _CHUNK - short]

    def _call(self, theta: Any, row: Any) -> Any:
        import jax.numpy as jnp

        d = self.dim
        named = dict(zip(self.inputs, row[2 * d :], strict=True))
        named |= {"v": row[d : 2 * d]} if self.velocity else {}
        return jnp.asarray(self.function(self.unflatten(theta), row[:d], **named))

    def _job(self, job: str, rank: int) -> Callable[..., Any]:
        import jax
        import jax.numpy as jnp

        d, moving = self.dim, self.dim * (1 + self.velocity)

        def value(theta: Any, row: Any) -> Any:
            out = self._call(theta, row)
            if rank < 2:
                return out.reshape(d)
            matrix = (out + out.T) / 2 if out.ndim == 2 else out * jnp.eye(d)
            return matrix[np.triu_indices(d)]

        def slopes(theta: Any, row: Any) -> Any:
            """(outputs, the value and then its slopes)"""
            by_state = jax.jacfwd(lambda z: value(theta, row.at[:moving].set(z)))(row[:moving])
            return jnp.hstack([value(theta, row)[:, None], by_state])

        values = jax.vmap(value, (None, 0))
        if job == "pullback":
            return jax.grad(lambda theta, rows, weights: jnp.vdot(values(theta, rows), weights))
        jobs = {"values": value, "slopes": slopes, "terms": jax.jacrev(value)}
        return jax.vmap(jobs[job], (None, 0))


@dataclass(frozen=True, eq=False, repr=False)
class JaxFunction(PSF):
    compiled: Compiled
    rank: int
    lengths: Floats
    held: Mapping[str, float] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.compiled.dim, self.rank

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.compiled.names if name not in self.held)

    @property
    def variables(self) -> frozenset[str]:
        dim = self.compiled.dim
        state = state_names(dim)[: dim * (1 + self.compiled.velocity)]
        return frozenset([*state, *self.compiled.inputs])

    @property
    def initial(self) -> dict[str, float]:
        return dict(zip(self.compiled.names, self.compiled.initial.tolist(), strict=True))

    @property
    def periods(self) -> Floats:
        return self.lengths

    def unflatten(self, theta: Any) -> Any:
        """`fit.theta` as a pytree like the function's `params`."""
        return self.compiled.unflatten(np.array([*self.named(theta, "theta").values()]))

    def named(self, values: Any, what: str) -> dict[str, Any]:
        """Also from a pytree like the function's `params`."""
        try:
            flat = self.compiled.flatten(values)
        except (ValueError, TypeError):
            return super().named(values, what)
        return dict(zip(self.compiled.names, flat.tolist(), strict=True))

    def suited(self, tracks: Tracks, rank: int) -> JaxFunction:
        return replace(self, rank=max(self.rank, rank) if self.compiled.dim > 1 else rank)

    def holding(self, values: Mapping[str, float]) -> JaxFunction:
        return replace(self, held={**self.held, **values})

    def standardised(self, units: Units) -> Model:
        return _JaxModel(self, units)

    def __repr__(self) -> str:
        name = getattr(self.compiled.function, "__name__", "function")
        return f"{name}({len(self.param_names):,} parameters)"


class _JaxModel(Model):
    linear = False

    def __init__(self, psf: JaxFunction, units: Units) -> None:
        self._psf, self._units, self._unit = psf, units, units.outputs(psf.rank)[:, None]
        self._free = np.array([name not in psf.held for name in psf.compiled.names])
        self._held = np.array([psf.held.get(name, 0.0) for name in psf.compiled.names])
        self.outputs, p = len(self._unit), len(psf.param_names)
        output, parameter = np.divmod(row := np.arange(self.outputs * p), max(p, 1))
        self.entries, self.to_user = np.column_stack([parameter, output, row]), np.eye(p)

    def field(self, theta: Floats) -> Field:
        units = self._units
        moving = units.dim * (1 + self._psf.compiled.velocity)

        def evaluate(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
            def at(job: str, points: Floats) -> Floats:
                """(outputs, columns, points)"""
                chunks = [chunk.T for chunk in self._run(job, theta, Sites(points, when))]
                return np.concatenate(chunks, axis=-1).swapaxes(0, 1) / self._unit[..., None]

            out = averaged(partial(at, "slopes"), state, spread, range(moving))
            jacobian = np.zeros((self.outputs, *state.shape))
            jacobian[:, :moving] = out[:, 1:] * units.state[:moving, None]
            by_theta = out[:, :0]
            if terms:  # they only weigh the residuals, so a network's need not be averaged
                cloud = spread * (self.n_params <= FLEXIBLE)
                by_theta = averaged(partial(at, "terms"), state, cloud, range(moving))[
                    :, self._free
                ]
            rows = np.ascontiguousarray(by_theta).reshape(-1, state.shape[1])
            return Local(out[:, 0].copy(), jacobian, rows)

        return evaluate

    def values(self, theta: Floats, sites: Sites) -> Floats:
        chunks = [np.zeros((0, self.outputs)), *self._run("values", theta, sites)]
        return np.concatenate(chunks).T / self._unit

    def pullback(self, theta: Floats, sites: Sites, weights: Floats) -> Floats:
        chunks = self._run("pullback", theta, sites, (weights / self._unit).T)
        return sum(chunks, np.zeros(len(self._free)))[self._free]

    def _run(self, job: str, theta: Floats, sites: Sites, *more: Floats) -> Iterator[Floats]:
        compiled, whole = self._psf.compiled, self._held.copy()
        whole[self._free] = theta
        rows = np.zeros((sites.size, 2 * compiled.dim + len(compiled.inputs)))
        rows[:, : len(sites.states)] = self._units.user_states(sites.states).T
        for column, name in enumerate(compiled.inputs, 2 * compiled.dim):
            rows[:, column] = sites.when.value(name)
        return compiled.run(job, self._psf.rank, whole, rows, *more)
