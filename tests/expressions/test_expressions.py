import numpy as np
import pytest
from scipy.interpolate import BSpline

import langevinfit as lf
from langevinfit.expressions.functions import FUNCTIONS, derivative
from langevinfit.expressions.parser import parse
from langevinfit.expressions.printing import as_text
from langevinfit.expressions.program import Program, value_of

POINT = {"x": 0.37, "a": 0.81}
CALLS = [
    f"{name}({', '.join(['a*x', 'x^2 + a'][: function.arguments[0]])})"
    for name, function in FUNCTIONS.items()
    if not name.startswith("bspline")
]
OTHERS = ["x^a", "a^x/x", "-(x - a)/(x*a - -2)^3", "2^-x^2", "bspline(a*x, -1, 0, 0.2, 1, 3)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - 2 - 3", -4),
        ("8/4/2", 1),
        ("-2^2", -4),
        ("2^3**2", 512),
        ("2^-1*4", 2),
        ("1e3 + .5 - 2.", 998.5),
        ("3² \N{MINUS SIGN} 2\N{MIDDLE DOT}π + ln(1)", 9 - 2 * np.pi),
        ("exp(-(x + 2000.13 - 2000.5)/2)", 1),
        ("max(x, a) - min(x, a)", 0.44),
    ],
)
def test_arithmetic_is_as_usual(text, expected):
    assert value_of(parse(text), POINT) == pytest.approx(expected)


@pytest.mark.parametrize("text", CALLS + OTHERS)
def test_derivatives_match_differences_and_print_back(text):
    expr = parse(text)
    for by in ("x", "a", "x"):
        ahead, behind = (value_of(expr, POINT | {by: POINT[by] + h}) for h in (1e-6, -1e-6))
        expr = derivative(expr, by)
        assert value_of(expr, POINT) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-8)
        assert value_of(parse(as_text(expr)), POINT) == pytest.approx(value_of(expr, POINT))


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_splines_match_scipy_and_are_constant_outside(degree):
    knots, x = np.array([-1.0, -0.3, 0.1, 1.0, 2.0]), np.linspace(-2.01, 3, 53)
    basis = lf.bsplines(knots, degree=degree)
    exact = BSpline(np.pad(knots, degree, "edge"), np.eye(len(basis)), degree)
    assert np.allclose(basis(x)[:, 0], exact(np.clip(x, -1, 2)))
    slopes = Program([derivative(term.parts[0], "x") for term in basis.terms])({"x": x}, len(x))
    assert np.allclose(slopes.T, exact(x, 1) * ((x > -1) & (x < 2))[:, None])


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("-k*x +", "the formula ends", 6),
        ("2x", "operator is missing", 1),
        ("k(x - 1)", "no function 'k'. Write", 0),
        ("a*tahn(x)", "Did you mean tan", 2),
        ("a*(x + 1", "never closed", 2),
        ("a*x)", "never opened", 3),
        ("0,5*x", "decimals with a point", 1),
        ("F = -k*x", "right-hand side", 2),
        ("np.exp(x)", "bare name", 0),
        ("a*sin", "is a function", 2),
        ("min(x)", "takes 2", 0),
        ("x/(1 - 1)", "finite", 1),
        ("x^1000", "exponent exceeds", 1),
        ("9^9^9^9*x", "finite", 3),
        ("1e999*x", "finite", 0),
        ("bspline(x, 1, 0, 2)", "rising order", 0),
        ("__import__('os').system('true')", "no function", 0),
        ("x.__class__", "bare name", 0),
        ("[x for x in y]", "belongs here", 0),
        ("x; x", "no meaning", 1),
        ("", "the formula ends", 0),
    ],
)
def test_a_mistake_is_shown_where_it_stands(text, message, column):
    with pytest.raises(lf.InputError, match=message) as caught:
        lf.formula(text)
    assert str(caught.value).splitlines()[1:] == [f"    {text}", f"    {' ' * column}^"]


@pytest.mark.parametrize(
    "text",
    [
        "(" * 4000 + "x" + ")" * 4000,
        "-" * 9000 + "x",
        "x*" * 4000 + "x",
        "x^" * 4000 + "x",
        "x" * 10**7,
    ],
    ids=["brackets", "signs", "products", "powers", "length"],
)
def test_limits_are_stated(text):
    with pytest.raises(lf.InputError, match=r"more than 40 operations|over 10,000 characters"):
        lf.formula(text)


def test_the_largest_formulas_can_be_used():
    nested = lf.potential("tanh(a + " * 18 + "x" + ")" * 18)
    assert np.isfinite(nested([0.3], theta=[0.1])).all()
    long = lf.formula("+".join(f"a{j}*x^{j % 4}" for j in range(900)))
    assert long([2.0], theta=np.ones(900)).item() == pytest.approx(15 * 225)
    power = lf.formula("a*((((x + 1)^100)^100)^100)")
    assert power([0.0], theta=[2]).item() == 2


def test_python_keywords_and_greek_letters_are_names():
    assert lf.formula("-lambda*x + γ*E/in").param_names == ("lambda", "γ", "E", "in")  # noqa: RUF001
