import pytest

from everseg_core.errors import ParameterError
from everseg_datasets.splits import choose_splits, split_in


@pytest.mark.parametrize(
    ("splits", "wanted", "purpose", "chosen"),
    [
        ("trainval train val test", None, "train", "train"),
        ("test trainval", None, "train", "trainval"),
        ("train_aug train val", None, "train", "train"),
        ("default val", None, "train", "default"),
        ("val", None, "train", "val"),
        ("train test valid", None, "evaluate", "valid"),
        ("trainval test", None, "evaluate", "test"),
        ("train val", None, "inspect", "train val"),
        ("train2017 val2017", "valid", "train", "val2017"),
        ("Train Night", "night", "train", "Night"),
    ],
)
def test_choice(splits, wanted, purpose, chosen):
    assert choose_splits(splits.split(), wanted, purpose) == chosen.split()


@pytest.mark.parametrize(
    ("splits", "wanted"),
    [("val test", None), ("train2014 train2017", None), ("train val", "test"), ("default", "val")],
)
def test_no_guess(splits, wanted):
    with pytest.raises(ParameterError, match="split"):
        choose_splits(splits.split(), wanted, "train")


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("instances_val2017", "val2017"),
        ("trainval", "trainval"),
        ("interval", "default"),
        ("trains", "default"),
    ],
)
def test_split_names_are_whole_words(name, split):
    assert split_in([name]) == split
