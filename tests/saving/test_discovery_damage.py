"""A saved fit of `discover`, with that part of the file edited."""

import json

from damage import accepted, changes
from systems import noisy, nonlinear, well

import langevinfit as lf


def test_damage_to_the_saved_search_is_refused_or_harmless(rng, tmp_path):
    X = noisy(nonlinear(well, 0.5, 0.1, 300, 4, rng), 0.05, rng)
    lf.discover(lf.Tracks.from_arrays(X, dt=0.1)).save(path := tmp_path / "fit.json")
    data = json.loads(path.read_text("utf-8"))
    edits = [own for own in changes(data) if own[0][:1] == ("discovery",)]
    edits = [edits[k] for k in rng.permutation(len(edits))[:200]]
    fits = accepted(data, edits, path)
    assert all("nan" not in str(fit).split() for fit in fits)
    assert len(fits) < len(edits) / 2
