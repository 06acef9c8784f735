"""Draws the README's figure, from the simulated sample."""

from pathlib import Path

from matplotlib.figure import Figure

import langevinfit as lf

sample = Path(__file__).with_name("double_well.csv")
fit = lf.OverdampedLangevinInference(lf.read_tracks(sample)).infer_force(lf.monomials(3))
figure = Figure(figsize=(8, 2.8), layout="constrained")
for plot, ax in zip((lf.plot_force, lf.plot_potential), figure.subplots(1, 2), strict=True):
    plot(fit, ax)
figure.savefig(sample.with_suffix(".png"), dpi=90)
