"""The exceptions that langevinfit raises. Each message names a cause and a remedy."""

from typing import Any


class InputError(ValueError):
    """The data, the model or an option cannot be used as given.

    The message names the cause and a remedy. It is a `ValueError`.

    >>> try:
    ...     lf.formula("-k*(x")
    ... except lf.InputError as error:
    ...     print(str(error).splitlines()[0])
    This bracket is never closed.
    """


class NotIdentifiableError(InputError):
    """The data show too little of the dynamics for any fit of this model to mean something.

    The particles do not move beyond their noise, or the motion relaxes between frames. It is an
    `InputError`.

    >>> noise = lf.Tracks.from_arrays(np.random.default_rng(0).normal(size=500), dt=1.0)
    >>> try:
    ...     lf.OverdampedLangevinInference(noise).infer_force("-k*x")
    ... except lf.NotIdentifiableError:
    ...     print("no dynamics")
    no dynamics
    """


class ConvergenceError(RuntimeError):
    """The iteration of a fit stopped short of a solution.

    message: the cause, and a remedy.
    state: also an attribute. The last "theta" (parameters,), "D" (d, d) and "Lambda" (d, d), in the
        units of the tracks, to diagnose the failure. It is empty if there are none.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> try:
    ...     engine.infer_force(lf.monomials(3), max_outer=1)
    ... except lf.ConvergenceError as error:
    ...     print(error.state["D"].shape)
    (1, 1)
    """

    def __init__(self, message: str, state: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.state = state or {}


class DivergenceError(RuntimeError):
    """A simulated particle ran away, or reached a place where the model is not defined.

    The message gives the time, the track and the place. It is a `RuntimeError`.

    >>> try:
    ...     lf.simulate("x^3", dt=0.1, n_frames=100, x0=2.0, seed=0)
    ... except lf.DivergenceError:
    ...     print("diverged")
    diverged
    """
