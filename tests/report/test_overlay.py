"""Two fits, or two datasets of one, share axes readably, and are never mislabelled."""

import inspect
import io
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from systems import linear

import langevinfit as lf

PLOTS = [name for name in lf.__all__ if name.startswith("plot_")]
OF_ANY_FIT = [
    *(lf.plot_force, lf.plot_diffusion, lf.plot_potential, lf.plot_tracks, lf.plot_innovations),
    *(lf.plot_memory, lf.plot_spectrum, lf.plot_distribution, lf.plot_autocorrelation, lf.plot_msd),
]


def recording(k, D, seed=0, frames=600, **fields):
    X = linear(-k, D, [0.1] * frames, 2, np.random.default_rng(seed))
    return replace(lf.Tracks.from_arrays(X, dt=0.1, exposure=0), **fields)


def fitted(tracks, force="-k*x"):
    return lf.OverdampedLangevinInference(tracks).infer_force(force)


@pytest.fixture(scope="module")
def soft():
    return fitted(recording(1.0, 4.0, length_unit="um", time_unit="s"))


@pytest.fixture(scope="module")
def stiff():
    return fitted(recording(3.0, 0.2, 1, length_unit="\N{MICRO SIGN}m", time_unit="s"))


@pytest.fixture(scope="module")
def pooled():
    tracks = lf.Tracks.concat([recording(0.5, 1.0), recording(5.0, 1.0, 1)])
    return fitted(tracks, lf.formula("-k*x", per_dataset="k"))


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colours(ax):
    """Of each artist, in the order in which they were drawn."""
    found = []
    for artist in ax.get_children():
        if artist in ax.lines:
            found.append(artist.get_color())
        elif artist in ax.patches:
            found.append(artist.get_facecolor())
        elif artist in ax.collections:
            found.append([*artist.get_facecolor(), *artist.get_edgecolor()][0])
    return [to_hex(own) for own in found]


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_takes_a_colour_and_a_label_by_keyword(name):
    arguments = inspect.signature(getattr(lf, name)).parameters
    assert arguments["color"].kind == arguments["label"].kind == inspect.Parameter.KEYWORD_ONLY


@pytest.mark.parametrize("plot", OF_ANY_FIT)
def test_two_fits_have_a_colour_each_and_both_are_in_view(plot, soft, stiff, ax):
    first = len(colours(plot(stiff, ax)))
    found = colours(plot(soft, ax))
    assert len({*found[:first]}) == len({*found[first:]}) == len({*found}) - 1 == 1
    assert legend(ax)[:2] == ["fit 1", "fit 2"]
    assert len({*legend(ax)}) == len(legend(ax))
    if plot is not lf.plot_innovations:  # which cuts the Gaussian's tails off
        x, y = np.concatenate([line.get_xydata() for line in ax.lines]).T
        assert ax.get_xlim()[0] <= x.min() < x.max() <= ax.get_xlim()[1]
        assert ax.get_ylim()[0] <= y.min() < y.max() <= ax.get_ylim()[1]


def test_a_label_is_plain_text_and_the_users_own_entries_stay(soft, stiff, ax):
    ax.plot([0, 1], [0, -1], color="k", label="$-x$")
    lf.plot_force(soft, ax, color="red", label="_wild")
    lf.plot_force(stiff, ax, color=(0, 0, 1), label=r"$\bad{$")
    assert legend(ax) == ["_wild", r"$\bad{$", "fit, with its 95% band", "data", "$-x$"]
    assert [text.get_parse_math() for text in ax.get_legend().get_texts()] == [False] * 4 + [True]
    assert {*colours(ax)} == {"#000000", "#ff0000", "#0000ff"}
    ax.legend(loc="upper left")
    ax.figure.savefig(io.BytesIO(), dpi=30)
    assert any(text.endswith("_wild") for text in legend(ax))


def test_bands_of_different_levels_are_told_apart(soft, stiff, ax):
    lf.plot_potential(soft, ax, label="a")
    lf.plot_potential(stiff, ax, level=0.68, label="b")
    assert legend(ax)[2:] == ["a: fit, with its 95% band", "b: fit, with its 68% band"]


def test_curves_of_one_colour_differ_in_their_dashes(pooled, soft, ax):
    assert len({*colours(lf.plot_potential(pooled, ax))}) == 2
    lf.plot_potential(soft, ax)
    assert legend(ax)[:3] == ["fit 1: dataset 0", "fit 1: dataset 1", "fit 2"]
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--", "-"]
    assert [to_hex(line.get_color()) for line in ax.lines] == [*map(to_hex, ("C0", "C0", "C1"))]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"color": "reddish"}, "color must be"),
        ({"color": 2}, "color must be"),
        ({"color": ["red", "blue"]}, "color must be"),
        ({"label": 3}, "label must be text"),
        ({"dataset": 2}, "dataset must be a whole number from 0 to 1"),
        ({"dataset": 0.5}, "dataset must be a whole number from 0 to 1"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_drawn(keywords, message, pooled, ax):
    for plot in OF_ANY_FIT:
        with pytest.raises(lf.InputError, match=message):
            plot(pooled, ax, **keywords)
    assert not ax.has_data()


def test_other_units_are_refused_and_unknown_ones_are_not_named(soft, stiff, pooled, ax):
    other = fitted(recording(1.0, 1.0, length_unit="nm", time_unit="s"))
    lf.plot_force(stiff, lf.plot_force(soft, ax))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x (um)", "F (um/s)")
    with pytest.raises(lf.InputError, match="a fit in um, and this one is in nm"):
        lf.plot_force(other, ax)
    with pytest.raises(lf.InputError, match="cannot also show 'U'"):
        lf.plot_potential(soft, ax)
    lf.plot_force(pooled, ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "F")
    ax.clear()
    assert lf.plot_force(other, ax).get_xlabel() == "x (nm)"
    assert legend(ax) == ["fit, with its 95% band", "data"]


def test_the_title_never_gives_one_dataset_for_two(pooled, ax):
    assert lf.plot_force(pooled, ax, dataset=0).get_title("right") == "dataset 0"
    assert lf.plot_force(pooled, ax, dataset=1).get_title("right") == ""
    assert legend(ax)[:2] == ["dataset 0", "dataset 1"]


@pytest.mark.parametrize(("dataset", "k"), [(0, 0.5), (1, 5.0)])
def test_a_dataset_is_drawn_beside_simulations_of_its_own(dataset, k, pooled, ax):
    simulated, data, model = lf.plot_msd(pooled, ax, dataset=dataset).lines
    lags = data.get_xdata()[:8]
    for line in (simulated, data, model):
        assert line.get_ydata()[:8] == pytest.approx(2 / k * (1 - np.exp(-k * lags)), rel=0.2)
    drawn = lf.plot_tracks(pooled, Figure().subplots(), dataset=dataset).lines
    rows = slice(*pooled.tracks.dataset_bounds[dataset : dataset + 2])
    positions = np.concatenate([line.get_ydata() for line in drawn[:2]])
    assert positions == pytest.approx(pooled.tracks.positions[rows, 0])


def test_a_dataset_has_its_own_innovations():
    X = np.random.default_rng(0).normal(size=(1500, 1))
    tracks = lf.Tracks.concat([recording(1.0, 1.0), lf.Tracks.from_arrays(X, dt=0.5, exposure=0)])
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x", Lambda=0)
    first, second = (
        lf.plot_memory(fit, Figure().subplots(), dataset=k).lines[0].get_ydata()[0] for k in (0, 1)
    )
    assert first > 0.1 > 0 > second
    spectra = (lf.plot_spectrum(fit, Figure().subplots(), dataset=k).lines[0] for k in (0, 1))
    assert [line.get_xdata()[-1] for line in spectra] == pytest.approx([5.0, 1.0])


def test_tables_are_drawn_for_the_chosen_dataset():
    def heights(plot, fit):
        return plot(fit, Figure().subplots(), dataset=1).lines[0].get_ydata()

    tracks = lf.Tracks.concat(recording(k, 1.0, frames=150) for k in (1.0, 3.0))
    engine = lf.OverdampedLangevinInference(tracks)
    fit = engine.infer_force("-k*x", lines=[1.3])
    assert heights(lf.plot_lines, fit) == pytest.approx(fit.lines.query("dataset == 1").x_amplitude)
    fit = engine.infer_force(lf.formula("-k*x", per_track="k"))
    own = fit.per_track().query("dataset == 1").k
    assert heights(lf.plot_spread, fit) == pytest.approx(sorted(own))


@pytest.mark.parametrize("name", ["color", "label"])
def test_an_input_with_the_name_of_an_argument_is_chosen_with_at(name, pooled, ax):
    fit = fitted(pooled.tracks.with_inputs(**{name: [1.0, 10.0]}), f"-k*{name}*x")
    for value in (10, "1"):
        with pytest.raises(lf.InputError, match=rf"at=\{{'{name}': {value}\}}"):
            lf.plot_force(fit, ax, **{name: value})
    x, y = lf.plot_force(fit, ax, at={name: 10}, **{name: "red"}).lines[0].get_data()
    assert y == pytest.approx(fit.force(x, **{name: 10}))
    with pytest.raises(lf.InputError, match="both as a keyword and in at"):
        lf.plot_force(fit, ax, dataset=0, at={"dataset": 1})


def test_keywords_that_mean_nothing_for_a_figure_are_refused(soft, ax):
    with pytest.raises(lf.InputError, match="takes no dataset"):
        lf.plot_front(lf.search_supports([10.0, 0.5, 6.0], np.eye(3)), ax, dataset=0)
    with pytest.raises(lf.InputError, match="was given dataset"):
        lf.plot_modulus(soft, ax, dataset=0)
