import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from everseg_cascade.classes.classfile import ClassFile, write_class
from everseg_core.errors import Error
from tests.support.classes import renamed, starter_parts, starter_path

CAT = starter_path("cat").read_bytes()
CARD, TENSORS = starter_parts("cat")
FLOATS = [name for name, tensor in TENSORS.items() if tensor.dtype.kind == "f"]


def refusal(data, engine):
    with pytest.raises(Error) as caught:
        ClassFile.from_bytes(data, engine.network, engine.identity)
    return caught.value


def with_card(**changes):
    card = json.dumps(CARD.model_dump(mode="json") | changes)
    return safetensors.numpy.save(TENSORS, {"everseg": card})


def test_writing_what_was_read_gives_the_same_bytes():
    assert write_class(CARD, TENSORS) == CAT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "truncated"),
        (CAT[:-1], "truncated"),
        (pickle.dumps(TENSORS), "not a class file"),
        (safetensors.numpy.save(TENSORS), "no readable card"),
        (CAT[:-1] + bytes([CAT[-1] ^ 1]), "checksum"),
        (with_card(format=5), "has format 5"),
        (with_card(head_kind="conv"), "needs format 2"),
        (with_card(router_kind="oracle"), "unknown router kind 'oracle'"),
        (with_card(head_kind="hydra"), "unknown head kind 'hydra'"),
        (with_card(threshold=float("nan")), "threshold"),
        (with_card(name=" "), "1 to 200 characters"),
        (with_card(name="two\nlines"), "control characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, cause, engine):
    error = refusal(data, engine)
    assert error.code == "bad_class_file"
    assert cause in str(error)


def test_a_class_of_another_backbone_is_refused(engine):
    error = refusal(renamed("cat", "cat", backbone="0" * 64, backbone_name="other"), engine)
    assert error.code == "wrong_backbone"
    assert "'other'" in str(error)


@pytest.mark.parametrize("name", FLOATS)
def test_a_non_finite_tensor_is_named(name, engine):
    tensor = TENSORS[name].copy()
    tensor.flat[-1] = np.nan
    error = refusal(write_class(CARD, TENSORS | {name: tensor}), engine)
    assert f"{name} holds non-finite" in str(error)


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_of_the_wrong_shape_or_a_missing_one_is_named(name, engine):
    wider = np.concatenate([TENSORS[name]] * 2, axis=-1)
    assert "has the shape" in str(refusal(write_class(CARD, TENSORS | {name: wider}), engine))
    others = {key: tensor for key, tensor in TENSORS.items() if key != name}
    assert f"{name} is missing" in str(refusal(write_class(CARD, others), engine))


@given(st.integers(8 + int.from_bytes(CAT[:8], "little"), len(CAT) - 1), st.integers(0, 7))
def test_no_flipped_bit_in_a_tensor_goes_unnoticed(engine, offset, bit):
    damaged = bytearray(CAT)
    damaged[offset] ^= 1 << bit
    assert refusal(bytes(damaged), engine).code == "bad_class_file"
