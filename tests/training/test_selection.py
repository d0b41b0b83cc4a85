import pytest

from gazeprep.store.folds import is_held_out

HELD_OUT = """val validation valid VAL val-1 valset ValSet test Test2 testset testing testA testb TEST_B my_test myTest
test_person_specific dev devset dev-clean devtest eval evaluation held-out holdout"""
TRAINABLE = (
    "train all trainval valley device_a DeviceA valence value developer testimony latest contest interval invalid"
)


@pytest.mark.parametrize("split", HELD_OUT.split())
def test_a_split_named_for_validation_or_testing_is_held_out(split):
    assert is_held_out(split)


@pytest.mark.parametrize("split", TRAINABLE.split())
def test_a_word_that_only_contains_such_a_name_is_not(split):
    assert not is_held_out(split)
