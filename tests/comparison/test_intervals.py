"""The statistics of a comparison, on estimates that are given directly."""

import numpy as np
import pytest
from scipy import stats

import langevinfit as lf

Z = stats.norm.ppf(0.975)


def normal(values, errors):
    return [lf.Derived(v, e, v - Z * e, v + Z * e, 0.95) for v, e in np.broadcast(values, errors)]


def lognormal(logs, errors):
    pairs = ((np.exp(log), error) for log, error in np.broadcast(logs, errors))
    return [lf.Derived(v, v * e, v / np.exp(Z * e), v * np.exp(Z * e), 0.95) for v, e in pairs]


def compared(*groups, **keywords):
    named = dict(zip("abcd", groups, strict=False))
    return lf.compare_conditions(named, {"q": lambda number: number}, **keywords)


def ends(number):
    return [number.low, number.high]


def covers(number, truth):
    return number.low <= truth <= number.high


def test_with_scatter_and_equal_groups_the_intervals_are_students_and_welchs(rng):
    a, b = rng.normal(0, 1, 5), rng.normal(1, 2, 5)
    found = compared(normal(a, 0.01), normal(b, 0.02))
    assert ends(found.values["q"]["a"]) == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval()
    )
    welch = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert ends(found.differences["q"]["b"]) == pytest.approx(welch)

    found = compared(lognormal(a, 0.01), lognormal(b, 0.02), mean="geometric")
    assert ends(found.ratios["q"]["b"]) == pytest.approx(np.exp(welch))
    assert found.differences["q"]["b"].value == pytest.approx(np.exp(b.mean()) - np.exp(a.mean()))


def test_files_that_agree_by_chance_are_no_better_than_their_own_errors():
    found = compared(normal([0.0, 1e-6, 2e-6, 0.0], 1.0), normal([1.0] * 4, 1.0))
    assert found.values["q"]["b"].stderr == pytest.approx(0.5)
    assert ends(found.differences["q"]["b"]) == pytest.approx(
        [1 - Z / 2**0.5, 1 + Z / 2**0.5], 1e-4
    )


@pytest.mark.parametrize(
    ("sizes", "scatters", "least"), [((2, 10), (1.0, 0.3), 0.005), ((5, 5), (1.0, 1.0), 0.02)]
)
def test_false_alarms_are_neither_many_nor_absent(sizes, scatters, least, rng):
    def group(n, scatter):
        return lognormal(rng.normal(0, scatter, n), 0.01)

    found = (compared(*map(group, sizes, scatters), mean="geometric") for _ in range(200))
    assert least <= np.mean([own.different["q"]["b"] for own in found]) <= 0.075


def test_a_difference_of_geometric_means_covers_when_one_group_dominates_it(rng):
    def trial():
        a, b = (lognormal(rng.normal(centre, 0.3, 3), 0.01) for centre in (0.0, 4.0))
        return covers(compared(a, b, mean="geometric").differences["q"]["b"], np.exp(4) - 1)

    assert 0.92 <= np.mean([trial() for _ in range(200)]) <= 0.985


def test_errors_that_follow_the_values_do_not_bias_the_mean(rng):
    values = 1 + 0.2 * rng.standard_normal(400)
    files = normal(values, 0.2 * values)
    found = compared(files, normal([1.0, 2.0], 0.1), mean="arithmetic").values["q"]["a"]
    assert np.average(values, weights=values**-2) < values.mean() - 0.07
    assert found.value == pytest.approx(values.mean(), abs=0.02)


def test_one_bad_file_costs_little():
    good, other = normal([-0.1, 0.0, 0.1, 0.05, -0.2], 0.1), normal([1.0, 2.0], 0.1)
    alone, beside = (compared(own, other).values["q"]["a"] for own in (good, good + normal(30, 20)))
    assert ends(beside) == pytest.approx(ends(alone), abs=0.02)


def test_the_ratio_of_signed_numbers_is_fiellers():
    a, b = normal([2.0] * 4, 1.2), normal([-3.0] * 4, 0.8)
    roots = np.roots([4 - (Z * 0.6) ** 2, 12, 9 - (Z * 0.4) ** 2])
    assert ends(compared(a, b).ratios["q"]["b"]) == pytest.approx(sorted(roots), rel=1e-6)
    near_zero = compared(normal([0.5] * 4, 1.2), b)
    assert ends(near_zero.ratios["q"]["b"]) == [-np.inf, np.inf]
    assert near_zero.different["q"]["b"]


@pytest.mark.parametrize("mean", ["geometric", "arithmetic"])
def test_differences_and_ratios_agree_and_turn_with_the_reference(mean, rng):
    verdicts = set()
    for _ in range(30):
        a, b = (lognormal(rng.normal(c, 0.1, rng.integers(2, 6)), 0.03) for c in (0.0, 0.25))
        found = compared(a, b, mean=mean)
        ratio, turned = found.ratios["q"]["b"], found.against("b")
        if found.values["q"]["a"].low > 0 and found.values["q"]["b"].low > 0:
            assert found.different["q"]["b"] == (not covers(ratio, 1))
            assert ends(turned.ratios["q"]["a"]) == pytest.approx([1 / ratio.high, 1 / ratio.low])
        difference = found.differences["q"]["b"]
        assert ends(turned.differences["q"]["a"]) == pytest.approx(
            [-difference.high, -difference.low]
        )
        verdicts.add(found.different["q"]["b"])
    assert verdicts == {True, False}


@pytest.mark.parametrize("centre", [0.3, 5.0])
@pytest.mark.parametrize("unit", [1e-21, -1e9])
def test_units_signs_and_the_order_of_files_change_nothing(centre, unit, rng):
    values, errors = rng.normal(centre, 0.4, (2, 6)), rng.lognormal(-2.5, 1, (2, 6))
    found = compared(*map(normal, values, errors))
    other = compared(*map(normal, unit * values[:, ::-1], abs(unit) * errors[:, ::-1]))
    assert other.means == found.means == {"q": "geometric" if centre > 1 else "arithmetic"}
    assert ends(other.ratios["q"]["b"]) == pytest.approx(ends(found.ratios["q"]["b"]))
    for kind in ("values", "differences"):
        own, expected = (np.array(ends(getattr(each, kind)["q"]["b"])) for each in (other, found))
        assert sorted(own / unit) == pytest.approx(expected)


def test_a_few_files_of_one_sign_do_not_make_a_quantity_positive():
    found = compared(normal([0.2, 1.5], 0.01), normal([0.7, 2.0], 0.01))
    assert (found.means["q"], found.values["q"]["a"].low < 0) == ("arithmetic", True)
    with pytest.raises(lf.InputError, match="no geometric mean"):
        compared(normal([0.2, 1.5], 0.5), normal([0.7, 2.0], 0.01), mean="geometric")


def test_several_groups_share_the_chance_of_a_false_alarm(rng):
    groups = [normal(rng.normal(0, 1, 4), 0.1) for _ in range(3)]
    three, two = compared(*groups), compared(*groups[:2], level=0.975)
    assert ends(three.differences["q"]["b"]) == pytest.approx(ends(two.differences["q"]["b"]))
    assert (three.ratios["q"]["c"].level, three.values["q"]["c"].level) == (0.975, 0.95)
    assert "several groups" in three.codes
    assert list(compared(*groups, reference="b").differences["q"]) == ["a", "c"]


def test_a_group_of_one_file_borrows_the_scatter():
    values = np.array([-1.0, 0.5, 0.0, 1.5])
    found = compared(normal(values, 0.01), normal([3.0], 0.01))
    predicted = stats.t.ppf(0.975, 3) * values.std(ddof=1) * np.sqrt(1 + 1 / 4)
    assert found.differences["q"]["b"].high == pytest.approx(3 - values.mean() + predicted)
    assert (found.different["q"]["b"], "one file" in found.codes) == (False, True)


def test_with_one_file_each_the_conditions_are_not_judged():
    lopsided = lf.Derived(2.0, 0.3, 1.6, 3.5, 0.95)
    found = compared([lopsided], normal([9.0], 0.1))
    assert ends(found.values["q"]["a"]) == pytest.approx([1.6, 3.5])
    assert found.differences["q"]["b"].low > 0
    assert (found.different["q"]["b"], "one file each" in found.codes) == (None, True)


def test_estimates_that_cannot_be_negative_do_not_add_up_to_a_finding(rng):
    def squares(error):  # of numbers that are truly zero
        roots = np.abs(rng.normal(0, error, 30))
        lows, highs = np.maximum(roots - Z * error, 0) ** 2, (roots + Z * error) ** 2
        parts = zip(roots**2, 2 * error * roots, lows, highs, strict=True)
        return [lf.Derived(*own, 0.95) for own in parts]

    found = compared(squares(0.1), squares(1.0), lognormal(rng.normal(3, 0.1, 5), 0.1))
    assert [found.values["q"][group].low for group in "ab"] == [0, 0]
    assert found.different["q"] == {"b": False, "c": True}
    assert ends(found.ratios["q"]["b"]) == [0, np.inf]
    assert 1 < found.ratios["q"]["c"].low < found.ratios["q"]["c"].high == np.inf


def test_open_intervals_open_a_group_only_if_they_are_many():
    closed, other = lognormal([2.9, 3.0, 3.1, 3.2], 0.1), lognormal([0.0, 0.1, -0.1], 0.1)
    opened = [lf.Derived(value, 15.0, 9.0, np.inf, 0.95) for value in (22.0, 25.0)]
    assert compared(other, closed + opened[:1]).values["q"]["b"].high < 40
    found = compared(other, closed[:1] + opened)
    assert (found.values["q"]["b"].high, found.ratios["q"]["b"].high) == (np.inf, np.inf)
    assert 0 < found.differences["q"]["b"].low < found.differences["q"]["b"].high == np.inf
    assert found.to_dict()["comparison"]["q"]["ratios"]["b"]["high"] is None
    assert found.against("b").ratios["q"]["a"].low == 0


def test_an_infinite_value_leaves_a_lower_bound():
    endless = lf.Derived(np.inf, np.inf, 30.0, np.inf, 0.95)
    found = compared(lognormal([0.0, 0.1, -0.1], 0.1), [*lognormal([3.0, 3.1, 3.2], 0.1), endless])
    own = found.values["q"]["b"]
    assert (own.value, own.high, found.different["q"]["b"]) == (np.inf, np.inf, True)
    assert 15 < own.low < 24
    assert lf.plot_conditions(found).get_ylim()[1] < np.inf


def test_exact_numbers_compare_too():
    found = compared(normal([2.0, 2.0, 2.0], 0.0), normal([2.0, 2.0], 0.0), normal([0.0, 0.0], 0.0))
    assert found.different["q"] == {"b": False, "c": True}
    assert [ends(own) for own in found.ratios["q"].values()] == [[1, 1], [0, 0]]
