"""The Python API."""

import inspect
from typing import get_args, get_type_hints

import numpy as np
import pytest
from PIL import Image

import everseg
from everseg.cli.learn import learn as learn_command
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Registry
from tests.support import CAT


@pytest.fixture(scope="module")
def model(starter_template):
    return everseg.open(starter_template)


def test_the_public_names_are_these():
    functions, entries = {"learn", "open"}, {"Client", "Model", "Error"}
    answers = {"Segment", "Segmentation", "Tag", "Tags", "Instance", "Instances", "Measures"}
    answers |= {"PromptedMask", "PromptedMasks", "Suggestions", "ExampleList", "Track", "Tracking"}
    records = {"Alias", "Change", "ClassInfo", "ClassReport", "Job", "Learning", "ReleaseInfo"}
    records |= {"PhotoInfo"}
    names = {getattr(everseg, name).__name__ for name in dir(everseg)}
    assert names == functions | entries | answers | records


def test_learn_takes_what_the_command_takes():
    options = inspect.signature(learn_command).parameters.keys() - {"as_json"}
    assert inspect.signature(everseg.learn).parameters.keys() == options


@pytest.mark.parametrize("function", [everseg.learn, everseg.Client.submit])
def test_a_job_and_a_local_run_take_every_option_with_one_default(function):
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    assert defaults.items() >= dict(LearnOptions()).items()


@pytest.mark.parametrize(
    "method",
    [everseg.learn, everseg.Client.submit]
    + [
        getattr(owner, name)
        for owner in (everseg.Model, everseg.Client)
        for name in ("segment", "instances", "tags", "prompt", "suggest")
    ],
)
def test_a_type_checker_and_help_see_the_same_keywords(method):
    *own, keywords = inspect.signature(inspect.unwrap(method)).parameters.values()
    typed = get_type_hints(*get_args(keywords.annotation))
    assert inspect.signature(method).parameters.keys() == {*typed, *(one.name for one in own)}
    assert all(f"\n{keyword}: " in method.__doc__ for keyword in typed)


def test_a_misspelt_keyword_is_refused(model):
    with pytest.raises(TypeError, match="'min_confidnce'"):
        model.segment(CAT, min_confidnce=0.5)
    with pytest.raises(TypeError, match="'dryrun'"):
        everseg.learn("absent", dryrun=True)


def test_a_path_bytes_an_image_and_an_array_give_one_answer(model):
    forms = [str(CAT), CAT.read_bytes(), Image.open(CAT), np.array(Image.open(CAT))]
    first, *others = (model.segment(image) for image in forms)
    assert all(other.model_dump() == first.model_dump() for other in others)
    cat = first.segments[0]
    assert (cat.label, cat.mask.shape, cat.mask.dtype) == ("cat", (300, 451), bool)
    assert np.array_equal(first.label_map() == cat.id, cat.mask)
    assert first.overlay().size == (451, 300)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.segment("absent.jpg"), "absent.jpg"),
        (lambda model: model.segment(np.zeros((3, 8, 8), np.float32)), "float32"),
        (lambda model: model.segment(CAT, fusion="magic"), "fusion"),
        (lambda model: model.tags(CAT, top_k=0), "top_k"),
        (lambda model: model.tags(CAT, classes="yeti"), "'yeti'"),
    ],
)
def test_every_mistake_is_an_everseg_error(model, call, cause):
    with pytest.raises(everseg.Error, match=cause):
        call(model)


def test_a_model_follows_the_live_release_unless_pinned(starter_registry):
    following, pinned = everseg.open(starter_registry), everseg.open(starter_registry, release=1)
    Registry.open(starter_registry).remove("cat")
    assert (following.release, "cat" in following.classes) == (2, False)
    assert (pinned.release, pinned.tags(CAT).tags[0].label) == (1, "cat")
