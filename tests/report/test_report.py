"""What is printed and drawn says what was fitted."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from systems import SPRING, linear, noisy, nonlinear, well

import langevinfit as lf


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def cubic(rng, origin=0.0, unit=1.0):
    X = unit * (origin + noisy(nonlinear(well, 0.5, 0.05, 500, 10, rng), 0.05, rng))
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.05))
    return engine.infer_force(lf.monomials(3))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (3, 1), (1e4, 1), (-123456.7, 1e-6)])
def test_the_printed_equation_is_the_force(rng, origin, unit):
    fit, x = cubic(rng, origin, unit), unit * (origin + np.linspace(-1.5, 1.5, 13))
    printed = re.search(r"F = (.*?)\n\n", str(fit), re.DOTALL)[1]
    typed = re.sub(
        r"\((\S+) ± \S+\)(e\S+)?( (?=\S))?",
        lambda m: f"{m[1]}{m[2] or ''}{'*' * bool(m[3])}",
        printed,
    )
    for text in (" ".join(typed.split()), *fit.force.formulas()):
        value = eval(text.replace("^", "**"), {"x": x})
        assert np.all(np.abs(value - fit.force(x)) < 0.15 * fit.force.error(x))


def test_a_users_text_stays_text_and_the_page_needs_no_network(rng, tmp_path):
    X = linear([[-1, 2], [-2, -1]], np.eye(2), [0.1] * 400, 1, rng)[:, 0]
    table = pd.DataFrame(X, columns=["<script>", "$x^$ & </pre> (<b>)"])
    tracks = lf.Tracks.from_dataframe(table, dt=0.1, coords=[0, 1], time_unit="<i>$")
    fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, 2))
    fit.report(tmp_path / "page.html")
    for page in map(Tags, (fit._repr_html_(), (tmp_path / "page.html").read_text("utf-8"))):
        assert "<script>" in page.text
        assert not {"script", "b", "i", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) >= 10
    assert all(source.startswith("data:image/png") for source in sources)
    assert "potential" not in page.text  # this force circulates


def test_the_binned_points_follow_the_data_and_not_the_fit(rng):
    line = lf.OverdampedLangevinInference(cubic(rng).tracks).infer_force(lf.monomials(1))
    ax = Figure().subplots()
    assert lf.plot_force(line, ax) is ax
    x, binned = ax.containers[0].lines[0].get_xydata().T
    error = np.array([np.ptp(bar[:, 1]) / 2 for bar in ax.containers[0].lines[2][0].get_segments()])
    assert (
        np.mean(((binned - well(x)) / error) ** 2)
        < 2
        < np.mean(((binned - line.force(x)) / error) ** 2)
    )


def test_an_underdamped_report_has_cuts_in_position_and_velocity(rng, tmp_path):
    tracks = lf.Tracks.from_arrays(linear(SPRING, 0.5, [0.2] * 500, 2, rng), dt=0.2)
    fit = lf.UnderdampedLangevinInference(tracks).infer_force("-k*x - gamma*v")
    fit.report(tmp_path / "page.html")
    text = Tags((tmp_path / "page.html").read_text("utf-8")).text
    assert all(part in text for part in ("F against x", "F against v", r"\gamma", lf.__version__))
