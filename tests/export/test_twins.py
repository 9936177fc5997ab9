"""Each part gives in a graph what it gives on NumPy."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import helper
from PIL import Image

from everseg_cascade.calibration import Calibration, calibrated
from everseg_cascade.heads.aspp import AsppHead
from everseg_cascade.heads.conv import scaled_tokens
from everseg_cascade.heads.pixel import PixelHead, cell_masses, evidence
from everseg_cascade.masks.fusion import rule_of
from everseg_cascade.masks.upsample import upsample_alone
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.tiles import CellWindow, crop_window, grid_of, token_tiles
from everseg_cascade.ops import unit
from everseg_cascade.routers.linear import LinearRouter
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.routers.tag import TagRouter
from everseg_core.media.photo import Photo, Size
from everseg_core.options import Fusion
from everseg_training.cascades import arbiter_of, member_of
from everseg_training.export.graphs import Graph
from everseg_training.export.images import (
    backbone_input,
    highest_graph,
    resized_graph,
    upsample_graph,
)
from everseg_training.export.namespace import features_graph
from everseg_training.export.standalone import to_model
from everseg_training.export.tiles import Spread, evidence_graph, grid_graph
from everseg_training.learners.cogcas.head import Aspp
from everseg_training.starter import shipped_confidence
from tests.support import CAT
from tests.support.classes import starter_path, with_conv_head

RNG = np.random.default_rng(0)
VECTORS = unit(RNG.normal(size=(9, 384)).astype(np.float32))
LOGITS, SUPPORT = RNG.normal(size=(2, 3, 96)).astype(np.float32) * np.float32([[[3]], [[0.3]]])
SCORES, FIELD = np.float32([0.9, 0.2, 0.6]), RNG.normal(size=(48, 64)).astype(np.float32)
IMAGE = Image.open(CAT)
PIXELS = np.asarray(IMAGE)[None]
TOKENS = {
    "tokens.weight": VECTORS.reshape(-1)[:3072].reshape(4, 768, 1, 1),
    "tokens.bias": SCORES[0],
}


def run(write, *arrays):
    """`write` gets each array as an input of unknown shape, and gives the outputs."""
    graph, feeds = Graph(), {f"in{index}": np.asarray(one) for index, one in enumerate(arrays)}
    graph.output("out", write(*map(graph.input, feeds)))
    types = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one.dtype), None)
        for name, one in feeds.items()
    ]
    model = to_model(graph, types).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, feeds)[0]


@pytest.fixture(scope="module")
def parts(engine):
    names = ("cat", "dog", "sofa")
    members = [member_of(starter_path(n).read_bytes(), i, engine) for i, n in enumerate(names, 1)]
    aspp = Aspp(engine.reference, channels=8).requires_grad_(False)
    for parameter in aspp.parameters():
        parameter[:] = parameter.new_tensor(RNG.normal(0, 0.2, parameter.shape))
    return SimpleNamespace(
        features=engine.encode(Photo.from_path(CAT), 768),
        template=members[0].router,
        linear=LinearRouter(VECTORS[0], 0.2),
        tag=TagRouter(VECTORS[1], 2 * VECTORS[2]),
        kind=PrototypeRouter(VECTORS[3:7], VECTORS[7:]),
        ridge=members[0].file.head(),
        conv=member_of(with_conv_head(members[0].file, "x"), 1, engine).file.head(),
        aspp=AsppHead.load(aspp.tensors(), engine.network),
        arbiter=arbiter_of(members, engine),
        pixel=PixelHead(TOKENS, *[None] * 6),
    )


def router(name):
    return lambda parts, features: getattr(parts, name).table([getattr(parts, name)] * 2)(features)


def head(name):
    return lambda parts, features: getattr(parts, name).logits(features)


ON_FEATURES = {
    **{f"{name} router": router(name) for name in ("template", "linear", "tag", "kind")},
    **{f"{name} head": head(name) for name in ("ridge", "conv", "aspp")},
    "whitened": lambda _, f: f.whitened,
    "texture": lambda _, f: f.texture,
    "propagate": lambda _, f: f.propagate(f.whitened @ VECTORS.T),
    "blur": lambda _, f: f.blur(f.whitened @ VECTORS.T),
    "smooth": lambda _, f: f.smooth(f.whitened @ VECTORS.T),
    "arbiter": lambda p, f: p.arbiter.rows([3, 1]).support(f),
    "a tile's tokens": lambda p, f: p.pixel.embed(scaled_tokens(f)),
}


def painted(logits, ranks):
    state = [logits.graph.value(np.int32(0)), logits.graph.value(-np.inf)]
    for row in range(3):
        state = highest_graph(*state, row + 1, logits.take(row), ranks.take(row))
    return state[0]


CALIBRATION, WEIGHTS = Calibration(centre=0.3, slope=9), shipped_confidence()
ON_ARRAYS = {
    "calibration": (
        lambda: CALIBRATION.score(0.4),
        lambda output: calibrated(output, 0.3, 9.0),
        np.float32(0.4),
    ),
    "confidence": (
        lambda: WEIGHTS.confidence(SCORES[::2], LOGITS[::2], SUPPORT[::2]),
        lambda *inputs: WEIGHTS.confidence(*inputs).take([0, 2]),
        *(SCORES, LOGITS, SUPPORT, np.float32([[1, 0, 1]])),
    ),
    "evidence": (lambda: evidence(cell_masses(FIELD)), evidence_graph, FIELD[None, None]),
    "fusion": (
        lambda: np.arange(1, 4) @ rule_of(Fusion.ARBITER)(LOGITS, SUPPORT),
        *(painted, LOGITS, SUPPORT),
    ),
    "upsample": (
        lambda: upsample_alone(FIELD, Size(*IMAGE.size)).decode()[None, None],
        *(lambda *inputs: upsample_graph(*inputs) > 0.0, FIELD[None, None], PIXELS),
    ),
    "the backbone's input": (
        lambda: Geometry(14).resize(IMAGE)[None],
        partial(backbone_input, Geometry(14)),
        PIXELS,
    ),
    "a fixed input": (
        lambda: Geometry(16, Size(224, 160)).resize(IMAGE)[None],
        *(partial(backbone_input, Geometry(16, Size(224, 160))), PIXELS),
    ),
    "working pixels": (
        lambda: crop_window(IMAGE, (9, 40), CellWindow(0, 0, 9, 40))[None],
        *(lambda image: resized_graph(image, 144, 640, "cubic"), PIXELS),
    ),
    "grid": (lambda: grid_of(Size(*IMAGE.size), 0.7), lambda one: grid_graph(one, 0.7), PIXELS),
}


@pytest.mark.parametrize("name", [*ON_FEATURES, *ON_ARRAYS])
def test_they_agree(name, parts, engine):
    if name in ON_ARRAYS:
        twin, write, *arrays = ON_ARRAYS[name]
        expected, found = twin(), run(write, *arrays)
    else:
        write, features = ON_FEATURES[name], parts.features
        expected = write(parts, features)
        found = run(
            lambda *raw: write(parts, features_graph(*raw, engine.reference)),
            *(one[None] for one in vars(features.raw).values()),
        )
    assert found.shape == np.shape(expected)
    errors = np.abs(found.astype(float) - expected)
    if found.dtype == np.uint8:
        assert errors.max() <= 2 and errors.mean() < 0.2  # Pillow may swap its two passes.
    else:
        assert errors.max() <= 5e-3 * np.abs(expected).max() > 0


@pytest.mark.parametrize(
    ("mode", "pillows"), [("linear", Image.BILINEAR), ("cubic", Image.BICUBIC)]
)
@pytest.mark.parametrize("size", [(1040, 688), (451, 300), (448, 304), (96, 64)])
def test_resizing_gives_pillows_bytes(mode, pillows, size):
    found = run(lambda image: resized_graph(image, *size[::-1], mode), PIXELS)
    assert np.array_equal(found[0], IMAGE.resize(size, pillows))


@given(st.integers(1, 3000), st.sampled_from([0.25, 0.5, 0.5**0.5, 1, 2**0.5, 2, 4]))
@example(360, 1)
@example(376, 1)
def test_a_grid_rounds_alike(side, zoom):
    found = run(lambda image: grid_graph(image, zoom), np.zeros((1, side, 1, 3), np.uint8))
    assert tuple(found) == grid_of(Size(1, side), zoom)


@given(st.integers(2, 700))
def test_tiles_lie_and_join_alike(cells):
    tiles = token_tiles(CellWindow(0, 0, cells, 2))
    side = tiles[0].seen.bottom
    kept = [n * side + y - s.top for n, (s, k) in enumerate(tiles) for y in range(k.top, k.bottom)]

    def write(count):
        spread = Spread.over(count)
        return spread.starts.op("Concat", [spread.tiles, spread.side], spread.kept, axis=0)

    starts = [tile.seen.top for tile in tiles]
    assert run(write, cells).tolist() == [*starts, len(tiles), side, *kept]
