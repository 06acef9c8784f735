"""A user's function and its derivatives, compiled for batches in double precision."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats

MAX_PARAMETERS = 5000
# Every call has one of two sizes, in particles, so that each function compiles at most twice.
_FEW, _MANY = 32, 1024


class Compiled:
    """A user's JAX function, compiled to give the output for the first member of each cluster.

    A cluster is (members, x then v then inputs). It has one member, unless the function is of
    `many` particles.
    """

    def __init__(self, function: Callable[..., Any], params: Any, dim: int, many: bool) -> None:
        import jax

        self._tree: Any
        leaves, self._tree = jax.tree_util.tree_flatten_with_path(params)
        self._shapes = [np.shape(leaf) for _, leaf in leaves]
        self.many = many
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
        wanted = [p.name for p in named if p.default is p.empty or p.name in ("v", "t", "mask")]
        self.masked = many and "mask" in wanted
        self.velocity, self.inputs = "v" in wanted, [name for name in wanted if name != "v"]
        with jax.enable_x64(True):
            row = np.zeros((1 + 4 * many, 2 * dim + len(self.inputs)))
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

    def run(self, job: str, rank: int, theta: Floats, clusters: Floats, *weights: Floats) -> Floats:
        """The job's result for each cluster, or for "pullback" their sum."""
        import jax

        if (job, rank) not in self._kernels:
            self._kernels[job, rank] = jax.jit(self._job(job, rank))
        size = _FEW if len(clusters) <= _FEW else max(_MANY // clusters.shape[1], _FEW)
        results = []
        for start in range(0, len(clusters), size):
            # The padding repeats a cluster, with no weight.
            rows = np.arange(start, start + size)
            real, rows = rows < len(clusters), np.minimum(rows, len(clusters) - 1)
            chunk = clusters[rows], *(part[rows] * real[:, None] for part in weights)
            with jax.enable_x64(True):
                results.append(np.asarray(self._kernels[job, rank](theta, *chunk)))
        return np.sum(results, axis=0) if weights else np.concatenate(results)[: len(clusters)]

    def _call(self, theta: Any, cluster: Any) -> Any:
        import jax.numpy as jnp

        d, rows = self.dim, cluster if self.many else cluster[0]
        named = {name: rows[..., column] for column, name in enumerate(self.inputs, 2 * d)}
        named |= {name: named[name].ravel()[0] for name in ("t", "dataset") if name in named}
        named |= {"v": rows[..., d : 2 * d]} if self.velocity else {}
        named |= {"mask": named["mask"] > 0} if self.masked else {}
        out = jnp.asarray(self.function(self.unflatten(theta), rows[..., :d], **named))
        if self.many and out.shape != (len(cluster), d):
            raise InputError(f"With particles_input, return a force for each particle: (N, {d}).")
        return out[0] if self.many else out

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
            state = row[0, :moving]
            by_state = jax.jacfwd(lambda z: value(theta, row.at[0, :moving].set(z)))(state)
            return jnp.hstack([value(theta, row)[:, None], by_state])

        def others(theta: Any, row: Any) -> Any:
            """(the other members, outputs, their state)"""
            return jax.jacrev(value, 1)(theta, row)[:, 1:, :moving].swapaxes(0, 1)

        values = jax.vmap(value, (None, 0))
        if job == "pullback":
            return jax.grad(lambda theta, rows, weights: jnp.vdot(values(theta, rows), weights))
        jobs = {"values": value, "slopes": slopes, "others": others, "terms": jax.jacrev(value)}
        return jax.vmap(jobs[job], (None, 0))
