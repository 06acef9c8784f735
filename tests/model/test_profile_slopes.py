"""The profile of D against differences of its values."""

import numpy as np

from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric


def test_its_gradient_is_that_of_its_values_also_where_states_are_drawn_in(rng):
    features = Hermite(np.array([0.1, 0.3]), np.array([[1.0, 0.4], [0.4, 2.0]]), 4)
    profile, states = (
        Profile(2, features, np.array([[1.0, 0], [0.3, 2]])),
        rng.normal(0, 4, (2, 50)),
    )
    values = {"D": np.array([1.0, 0.2, 3.0]), "profile": rng.normal(0, 0.05, 3 * len(features))}
    D, _, gradient = profile.over_steps(values, states)
    np.testing.assert_array_equal(profile.over_steps(values, states, derivatives=False).D, D)
    for axis, nudge in enumerate(1e-6 * np.eye(2)[..., None]):
        above, below = (profile.over_steps(values, states + s * nudge).D for s in (1, -1))
        expected = symmetric.pack(above - below) / 2e-6
        np.testing.assert_allclose(gradient[:, axis], expected, rtol=1e-5, atol=1e-7)
