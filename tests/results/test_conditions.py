"""A derived number uses the D of the dataset or the input that it describes."""

import numpy as np
import pytest
from scipy.constants import Boltzmann
from systems import assert_size, assert_standard_normal, linear, multiplicative, noisy

import langevinfit as lf

KT = Boltzmann * 300 / 1e-12  # in N/m, the stiffness at which the variance is 1 um^2
FORCE = lf.formula("-k*x", per_dataset="k")


def fluids(rng, Ds=(2.0, 0.5), frames=1500):
    """One trap, with a variance of 0.5, in several fluids."""
    paths = (noisy(linear(-2 * D, D, [0.05] * frames, 4, rng), 0.02, rng) for D in Ds)
    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(X, dt=0.05, exposure=0) for X in paths)
    return lf.OverdampedLangevinInference(tracks.with_inputs(eta=1 / np.array(Ds)))


def z(derived, truth):
    return ((derived.value - truth) / derived.stderr).item()


@pytest.mark.parametrize("modelled", [True, False])
def test_one_trap_in_two_fluids(rng, modelled, tmp_path):
    fit = (engine := fluids(rng)).infer_force(FORCE)
    fit = engine.infer_diffusion(lf.formula("D0", per_dataset="D0")) if modelled else fit
    fit.save(tmp_path / "fit.json")
    for dataset, D, size in ((0, 2.0, 0.045), (1, 0.5, 0.083)):
        stiffness, drag, _ = fit.trap(300, "um", "s", dataset=dataset)
        assert abs(z(stiffness, 2 * KT)) < 3
        assert abs(z(drag, KT / D)) < 3
        assert_size(stiffness.stderr / stiffness.value, size)
        assert abs(z(fit.stationary_covariance(dataset=dataset), 0.5)) < 3
        U = fit.potential(1.0, 0.0, in_kT=True, dataset=dataset)
        assert pytest.approx(stiffness.value.item() / KT / 2) == U
    again = lf.load(tmp_path / "fit.json").trap(300, "um", "s", dataset=1).stiffness
    assert again.value / KT == pytest.approx(stiffness.value / KT, rel=1e-3)
    each = fit.potential([1.0, 1.0], 0.0, in_kT=True, dataset=[1, 0])
    assert each[0] == pytest.approx(U)
    assert each[1] != pytest.approx(U)


@pytest.mark.study
def test_the_errors_of_each_trap_have_their_size(rng):
    fits = [fluids(rng, frames=400).infer_force(FORCE) for _ in range(20)]
    traps = [[fit.trap(300, "um", "s", dataset=k) for k in (0, 1)] for fit in fits]
    assert_standard_normal(
        [[z(a.stiffness, 2 * KT), z(b.stiffness, 2 * KT), z(b.drag, 2 * KT)] for a, b in traps]
    )


def test_datasets_that_agree_share_their_D(rng):
    fit = fluids(rng, (1.0, 1.0)).infer_force(FORCE)
    found, exact = fit.stationary_covariance(dataset=1), fit.derive("D/`k[1]`")
    assert (found.value.item(), found.stderr.item()) == pytest.approx((exact.value, exact.stderr))


def test_a_D_that_was_given_is_kept(rng):
    fit = fluids(rng).infer_force(FORCE, D=1.0)
    assert fit.trap(300, "um", "s", dataset=1).drag.value / KT == pytest.approx(1)


def test_a_D_that_follows_an_input(rng):
    (engine := fluids(rng)).infer_force("-k*x/eta")
    fit = engine.infer_diffusion("c/eta")
    exact = fit.derive("c/k")
    for inputs in ({"eta": 2.0}, {"eta": 7.0}, {"dataset": 0}):
        found = fit.stationary_covariance(**inputs)
        assert found.value.item() == pytest.approx(exact.value)
        assert found.stderr.item() == pytest.approx(exact.stderr, rel=1e-4)
    assert fit.trap(300, "um", "s", eta=7).drag.value / KT == pytest.approx(
        7 / fit.derive("c").value
    )
    with pytest.raises(lf.InputError, match=r"depends on eta\. Say which, with eta="):
        fit.trap(300, "um", "s")
    with pytest.raises(lf.InputError, match="eta must be"):
        fit.trap(300, "um", "s", eta=[1, 2])


@pytest.mark.parametrize("count", [2, 12])
def test_an_input_has_its_own_D_without_a_model(rng, count):
    sizes = np.repeat(np.linspace(0.5, 2, count), 12 // count)
    X = np.hstack([linear(-2 / size, 1 / size, [0.05] * 1000, 1, rng) for size in sizes])
    tracks = lf.Tracks.from_arrays(X, dt=0.05, exposure=0, inputs={"size": sizes})
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x/size")
    for size in (0.5, 2.0):
        stiffness, drag, _ = fit.trap(300, "um", "s", size=size)
        assert max(abs(z(stiffness, 2 * KT)), abs(z(drag, size * KT))) < 3
        assert stiffness.stderr < 0.1 * stiffness.value
    with pytest.raises(lf.InputError, match="not recorded at this value"):
        fit.trap(300, "um", "s", size=5.0)


def test_the_dataset_must_be_named_where_only_D_differs(rng):
    (engine := fluids(rng)).infer_force("-k*x")
    fit = engine.infer_diffusion(lf.formula("D0", per_dataset="D0"))
    assert fit.relaxation_times().value == pytest.approx(1 / fit.params["k"])
    with pytest.raises(lf.InputError, match="D depends on dataset"):
        fit.stationary_covariance()
    with pytest.raises(lf.InputError, match="Give dataset="):
        fit.potential(1.0, in_kT=True)


def test_a_D_that_varies_is_averaged_where_each_trap_is(rng):
    def D(x):
        return 0.3 + 0.1 * x**2

    def path(c):
        return multiplicative(
            lambda x: 0.2 * x - 8 * D(x) * (x - c), D, 0.02, 1500, 8, rng, fine=10
        )

    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(path(c), dt=0.02, exposure=0) for c in (0, 3))
    engine = lf.OverdampedLangevinInference(tracks.with_inputs(power=1.0))
    engine.infer_force(lf.monomials(1).per_dataset(2))
    fit = engine.infer_diffusion("a + b*x^2")
    for dataset in (0, 1):
        assert abs(z(fit.trap(300, "um", "s", dataset=dataset).stiffness, 8 * KT)) < 3
    with pytest.raises(lf.InputError, match="values that the recording holds"):
        fit.trap(300, "um", "s", dataset=0, power=2.0)
