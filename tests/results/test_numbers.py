"""A value, its error and the ends of its interval are printed to the same decimal places."""

import re

import numpy as np
import pytest

import langevinfit as lf
from langevinfit.results.numbers import rounded, with_error

PAIR = r"\((-?\d+\.?(\d*)) ± (\d+\.?(\d*))\)(e[+-]\d+)?"


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.23456, 0.15, 0.002), "(1.235 ± 0.150)"),
        ((1.23456, 0.0996), "(1.23 ± 0.10)"),
        ((1.23456, 0.0994), "(1.235 ± 0.099)"),
        ((1.23456, 0.0996, 0.001), "(1.235 ± 0.100)"),
        ((123.456, 9.96), "(123 ± 10)"),
        ((1234.5, 99.6), "(1.23 ± 0.10)e+03"),
        ((999_996.0, 3100), "(1.0000 ± 0.0031)e+06"),
        ((123_456_789.0, 25.0), "(1.23456789 ± 0.00000025)e+08"),
        ((9.9996e-4, 1e-5), "(0.001000 ± 0.000010)"),
        ((-0.001, 0.25), "(0.00 ± 0.25)"),
        ((0.0, 1e-9), "(0.0 ± 1.0)e-09"),
    ],
)
def test_rounding_may_carry_into_another_digit(numbers, text):
    assert with_error(*numbers) == text


def test_any_value_has_the_places_of_its_error_and_keeps_its_step(rng):
    for _ in range(2000):
        error = 10 ** rng.uniform(-30, 30)
        value = error * rng.normal() * 10 ** rng.uniform(-2, 6)
        step = error * 10 ** rng.uniform(-4, 2)
        _, places, shown, error_places, power = re.fullmatch(
            PAIR, with_error(value, error, step)
        ).groups("")
        assert len(places) == len(error_places)
        assert float(shown + power) == pytest.approx(error, rel=0.05, abs=0)
        assert abs(rounded(value, error, step) - value) <= 0.51 * min(step, error / 9.9)


@pytest.mark.parametrize(
    ("numbers", "value", "ends"),
    [
        ((56.213, 1.13, 53.998, 58.428), "(56.2 ± 1.1)", "54.0 to 58.4"),
        (
            (1000.0123, 0.0011, 1000.0101, 1000.0145),
            "(1000.0123 ± 0.0011)",
            "1000.0101 to 1000.0145",
        ),
        (
            (1.479e-13, 2.2e-15, 1.436e-13, 1.522e-13),
            "(1.479 ± 0.022)e-13",
            "1.436e-13 to 1.522e-13",
        ),
        ((0.9996, 0.15, 0.7, 1.0), "(0.9996 ± 0.1500)", "0.7000 to 1.0000"),
        ((0.0, 0.15, 0.0, 0.3), "(0.00 ± 0.15)", "0.00 to 0.30"),
        ((5.0, 3.0, 2.31, np.inf), "(5.0 ± 3.0)", "2.3 to inf"),
        ((5.0, 40.0, 1.2e-8, 2.1e9), "(5 ± 40)", "1.2e-08 to 2.1e+09"),
        ((2.0, 0.0, 2.0, 2.0), "2", "2 to 2"),
        ((1.0, 0.0, 0.99999999, 1.0), "1", "0.99999999 to 1"),
    ],
)
def test_the_ends_of_an_interval_match_the_value_and_differ_from_it(numbers, value, ends):
    assert str(lf.Derived(*map(np.float64, numbers), 0.95)) == f"{value}, 95% interval {ends}"


def test_the_further_digits_of_an_equation_go_to_its_errors_too():
    tracks = lf.simulate("2.5 - x", D=0.8, dt=0.1, n_frames=1000, seed=0)
    fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    for text in (str(fit), fit.latex().replace(r"\pm", "±")):
        pairs = re.findall(PAIR, text)
        assert all(len(places) == len(error_places) for _, places, _, error_places, _ in pairs)
        assert max(len(error.replace(".", "").lstrip("0")) for _, _, error, _, _ in pairs) > 2
