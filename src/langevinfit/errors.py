"""The exceptions that langevinfit raises. Each message names a cause and a remedy."""

from typing import Any


class InputError(ValueError):
    """The data, the model or an option cannot be used as given."""


class NotIdentifiableError(InputError):
    """The data show too little of the dynamics for any fit of this model to mean something."""


class ConvergenceError(RuntimeError):
    """The iteration stopped short of a solution.

    `state` holds the last `theta`, `D` and `Lambda` in the user's units, to diagnose the failure.
    """

    def __init__(self, message: str, state: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.state = state or {}


class DivergenceError(RuntimeError):
    """A simulated particle ran away, or reached a place where the model is not defined."""
