"""A saved drift or line that was edited gets one clear error, or else is safe to use."""

import json

from damage import changed, changes, sealed

import langevinfit as lf


def test_damaged_offsets_are_refused_or_harmless(tmp_path, rng):
    tracks = lf.simulate("-x", dt=0.2, n_frames=60, n_tracks=4, seed=rng)
    fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x", drift=True, lines=1.3)
    fit.save(path := tmp_path / "fit.json")
    data, refused = json.loads(path.read_text()), 0
    every = list(changes(data, ("offsets",)))
    for index in rng.choice(len(every), 150, replace=False):
        path.write_text(sealed(changed(data, *every[index])))
        try:
            loaded = lf.load(path)
        except lf.InputError:
            refused += 1
        else:
            assert json.dumps(loaded.to_dict(), allow_nan=False)
            assert "nan" not in str(loaded)
            assert loaded.smooth().notna().all(axis=None)
    assert 100 < refused < 150
