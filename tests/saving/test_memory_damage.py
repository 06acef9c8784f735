"""A saved fit with a memory, with that part of the file edited."""

import json

import numpy as np
from damage import accepted, changes
from rememberers import DIODE, fitted, seen


def test_damage_to_a_saved_memory_is_refused_or_harmless(rng, tmp_path):
    fitted(seen(DIODE, rng, 300)).infer_memory("detector", 1).save(path := tmp_path / "fit.json")
    data = json.loads(path.read_text("utf-8"))
    edits = [own for own in changes(data) if own[0][:1] in (("memory",), ("named",), ("hidden",))]
    edits = [edits[k] for k in rng.permutation(len(edits))[:200]]
    fits = accepted(data, edits, path)
    for fit in fits:
        assert "nan" not in str(fit) + json.dumps(fit.to_dict())
        assert np.isfinite(fit.simulate(0).positions).all()
    assert len(edits) - len(fits) > 140
