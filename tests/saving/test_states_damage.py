"""A saved fit with states, with that part of the file edited."""

import json

import numpy as np
from damage import accepted, changes
from switchers import bound_and_free, free


def test_damage_to_the_saved_states_is_refused_or_harmless(rng, tmp_path):
    X = bound_and_free(rng, tracks=40, dim=1)[0]
    X[4, :3] += 60
    free(X).infer_states(2).save(path := tmp_path / "fit.json")
    data = json.loads(path.read_text("utf-8"))
    edits = [own for own in changes(data) if own[0][:1] in (("states",), ("named",))]
    edits = [edits[k] for k in rng.permutation(len(edits))[:300]]
    fits = accepted(data, edits, path)
    for fit in fits:
        assert "nan" not in str(fit) + json.dumps(fit.to_dict())
        assert np.isfinite(fit.states.probabilities()["p_0"]).all()
        assert np.isfinite(fit.simulate(0).positions).all()
    assert len(edits) - len(fits) > 200
