"""A saved fit whose datasets have their own noise, with that part of the file edited."""

import json

import numpy as np
from damage import accepted, changes
from systems import linear, noisy

import langevinfit as lf


def test_damage_to_the_saved_noises_is_refused_or_harmless(rng, tmp_path):
    tracks = lf.Tracks.concat(
        lf.Tracks.from_arrays(
            noisy(linear(-1, 1, [dt] * 200, 2, rng), noise, rng), dt=dt, errors=0.1
        )
        for noise, dt in [(0.1, 0.01), (0.3, 0.1)]
    )
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x")
    fit.save(path := tmp_path / "fit.json")
    data = json.loads(path.read_text("utf-8"))
    edits = [own for own in changes(data) if own[0][:1] == ("datasets",)]
    fits = accepted(data, edits, path)
    for fit in fits:
        assert "nan" not in str(fit) + json.dumps(fit.to_dict())
        assert np.isfinite(fit.simulate(0).positions).all()
    assert len(edits) - len(fits) > 0.75 * len(edits) > 10
