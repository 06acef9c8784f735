import numpy as np

from langevinfit.model.parameters import Block, Parameters
from langevinfit.numerics.constraints import Cone

OWN = Parameters(
    {
        "theta": Block(np.array([1.0, 2.0])),
        "D": Block(np.array([3.0]), (Cone(0.1),), free=False),
        "profile": Block(np.array([4.0, 5.0]), precision=4.0),
    }
)


def test_blocks_stand_in_the_vector_in_their_order():
    assert OWN.vector.tolist() == [1, 2, 3, 4, 5]
    assert OWN.index("profile", "theta").tolist() == [3, 4, 0, 1]
    assert (OWN.selector("D", "profile") @ OWN.vector).tolist() == [3, 4, 5]
    assert np.array_equal(OWN.precision, np.diag([0, 0, 0, 4, 4]))
    assert [(at.tolist(), limit) for at, limit in OWN.constraints] == [([2], Cone(0.1))]


def test_a_block_that_the_model_lacks_is_empty():
    assert OWN["exposure"].size == OWN.index("exposure").size == 0
    assert not OWN.freeing("exposure").is_free("exposure")


def test_changes_make_new_parameters():
    assert OWN.at(np.arange(5.0))["profile"].tolist() == [3, 4]
    assert OWN.holding(*OWN.blocks).freeing("D").free.tolist() == [False, False, True, False, False]
    assert OWN.holding("theta").free.tolist() == [False, False, False, True, True]
    assert OWN.constrained("D").constraints == []
    assert OWN.vector.tolist() == [1, 2, 3, 4, 5]
    assert OWN.free.tolist() == [True, True, False, True, True]


def test_values_carry_over_only_to_blocks_of_their_own_size():
    found = OWN.with_values({"theta": np.zeros(2), "D": np.zeros(3), "other": np.zeros(1)})
    assert found.vector.tolist() == [0, 0, 3, 4, 5]
