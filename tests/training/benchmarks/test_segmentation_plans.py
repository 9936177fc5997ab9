from pathlib import Path

import pytest

from everseg_core.errors import ParameterError
from everseg_datasets import Dataset, Sample
from everseg_training.benchmarks.segmentation.protocol import SegmentationProtocol
from everseg_training.benchmarks.segmentation.variants import (
    Ablation,
    SegmentationMethod,
    variants_of,
)


def steps(protocol, *images, order="abcde", disjoint=False):
    """Each image is named by its classes, a letter each."""
    samples = tuple(Sample(Path(image), frozenset(image)) for image in images)
    dataset = Dataset("made-up", None, tuple(order), samples)
    return {
        "".join(step.new): [sample.image.name for sample in step.images.samples]
        for step in SegmentationProtocol.parse(protocol, disjoint=disjoint).steps(dataset, order)
    }


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("1-1", "a b c d e"),
        ("2-2", "ab cd e"),
        ("3-1", "abc d e"),
        ("3-9", "abc de"),
        ("5-1", "abcde"),
    ],
)
def test_classes_by_step(protocol, expected):
    assert " ".join(steps(protocol, *"abcde")) == expected


def test_overlap_sees_later_classes_and_disjoint_does_not():
    images = ("a", "ab", "ac", "bc", "c", "")
    assert steps("1-1", *images, order="abc") == {
        "a": ["a", "ab", "ac"],
        "b": ["ab", "bc"],
        "c": ["ac", "bc", "c"],
    }
    assert steps("1-1", *images, order="abc", disjoint=True) == {
        "a": ["a"],
        "b": ["ab"],
        "c": ["ac", "bc", "c"],
    }


@pytest.mark.parametrize("text", ["", "15", "0-1", "1-0", "B10-C2", "15-1-1", "1.5-1", "15-1\n"])
def test_a_malformed_protocol_is_refused(text):
    with pytest.raises(ParameterError, match="is not M-N"):
        SegmentationProtocol.parse(text)


def test_a_protocol_that_the_data_cannot_fill_is_refused():
    with pytest.raises(ParameterError, match="only 5"):
        steps("15-1", *"abcde")
    with pytest.raises(ParameterError, match="'a' also holds a later class"):
        steps("1-1", "ab", order="ab", disjoint=True)


def test_ablations_go_with_the_first_fusion_of_the_methods_that_have_them():
    variants = variants_of(
        [
            SegmentationMethod.COGCAS,
            SegmentationMethod.JOINT,
            SegmentationMethod.DEFAULT,
            SegmentationMethod.JOINT,
        ],
        ["distributed", "loose"],
        [Ablation.NO_NEAR_OOD],
    )
    assert [variant.label for variant in variants] == [
        "cogcas",
        "cogcas, loose",
        "cogcas, no-near-ood",
        "joint",
        "default, distributed",
        "default, loose",
    ]
    assert [v.fusion for v in variants_of(list(SegmentationMethod))] == [
        "arbiter",
        "distributed",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("method", "fusions", "ablations"),
    [
        (SegmentationMethod.COGCAS, ["none"], []),
        (SegmentationMethod.JOINT, ["strict"], []),
        (SegmentationMethod.FINETUNE, [], [Ablation.NO_ROUTER]),
        (SegmentationMethod.DEFAULT, [], [Ablation.NO_NEAR_OOD]),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(method, fusions, ablations):
    with pytest.raises(ParameterError):
        variants_of([method], fusions, ablations)
