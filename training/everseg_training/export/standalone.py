"""A release, or some of its classes, as one ONNX file that needs nothing but ONNX Runtime."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib.metadata import version
from itertools import count

import onnx
from onnx import TensorProto, helper, numpy_helper

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.networks.adapter_graph import adapter_graph
from everseg_cascade.networks.backbone import graph_part
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_core.errors import NotFoundError, ParameterError
from everseg_core.names import name_key
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_training.export.cascade_graph import BACKBONE, cascade_graph, layers_of
from everseg_training.export.graphs import Graph, Node, Scope

_OPSETS = {"": 20, "com.microsoft": 1}
_IR_VERSION = 10

Backbones = Callable[[str], onnx.GraphProto]
"""The backbone's `merged`, `exact` or `adapted` graph."""


def export_onnx(
    registry: Registry,
    release: Release,
    names: Sequence[str] = (),
    precision: Precision = Precision.AUTO,
    without_router: bool = False,
    scale: float | None = None,
) -> bytes:
    """Export the named classes, or all. The file answers as a CPU server does at `precision`."""
    if scale is not None and not 0 < scale < math.inf:
        raise ParameterError(f"scale must be above zero, not {scale}")
    open_engine = partial(Engine.open, hardware=Hardware(Device.CPU, precision))
    cascade, backbone = Loader(registry, open_engine).load(release), registry.backbone(release)
    wanted = _chosen(cascade, names, without_router)
    layers, precision = layers_of(wanted), Precision(cascade.engine.runtime.precision)

    @cache
    def backbones(kind: str) -> onnx.GraphProto:
        files = backbone.merged() if kind == "merged" and cascade.engine.merged else backbone
        path = files.path(graph_part(precision))
        if kind == "adapted":
            return adapter_graph(path).graph
        return onnx.load_from_string(path.read_bytes()).graph

    typed = helper.make_tensor_value_info
    model = to_model(
        cascade_graph(cascade, wanted, routes=not without_router, scale=scale or 1),
        [
            typed("image", TensorProto.UINT8, ["height", "width", 3]),
            typed("labels", TensorProto.INT32, [len(layers), "height", "width"]),
            typed("confidence", TensorProto.FLOAT, [len(wanted)]),
            typed("present", TensorProto.BOOL, [len(wanted)]),
            typed("unchecked", TensorProto.BOOL, [len(wanted)]),
        ],
        backbones,
    )
    metadata = {
        "names": [member.name for member in wanted],
        "ids": [member.id for member in wanted],
        "class_layers": [member.layer for member in wanted],
        "layers": layers,
        "release": cascade.release,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    model.producer_name, model.producer_version = "everseg", version("everseg")
    return bytes(model.SerializeToString())


def _chosen(cascade: Cascade, names: Sequence[str], without_router: bool) -> list[LoadedClass]:
    known = {name_key(member.name): member for member in cascade.members}
    faults = []
    for name in (name for name in names if name_key(name) not in known):
        kinds = [
            k for k, t in cascade.taggers.items() if name_key(name) in map(name_key, t.classes)
        ]
        if not kinds:
            message = f"release {cascade.release} has no class {name!r}"
            raise NotFoundError(message, code="unknown_class")
        faults.append(f"{name!r} belongs to the {kinds[0].upper()} tagger, which has no graph")
    asked = set(map(name_key, names)) or known.keys()
    wanted = sorted((known[key] for key in known.keys() & asked), key=lambda member: member.id)
    if not names:
        faults += [f"the {kind.upper()} tagger has no graph" for kind in cascade.taggers]
    for member in wanted:
        if member.min_area and member.has_head:
            faults.append(f"{member.name!r} has a min_area, and the file does not separate objects")
        if without_router and not member.has_head:
            faults.append(f"{member.name!r} only tags, so it needs its router")
    if faults or not wanted:
        cause = "; ".join(faults) or f"release {cascade.release} has no classes"
        advice = ". Name the classes to export, and leave those out" if faults else ""
        raise ParameterError(f"nothing was exported: {cause}{advice}", code="not_exportable")
    return wanted


def to_model(
    graph: Graph, types: Sequence[onnx.ValueInfoProto], backbones: Backbones | None = None
) -> onnx.ModelProto:
    """Convert a traced graph to ONNX. `types` describe its inputs and outputs."""
    known, copies = {value.name: value for value in types}, count()

    def of_scope(scope: Scope) -> onnx.GraphProto:
        inputs, outputs = (
            [known.get(name) or helper.make_empty_tensor_value_info(name) for name in names]
            for names in (scope.inputs, scope.outputs)
        )
        nodes = [proto for node in scope.nodes for proto in of_node(node)]
        return helper.make_graph(nodes, "everseg", inputs, outputs)

    def of_node(node: Node) -> Iterator[onnx.NodeProto]:
        if node.kind == BACKBONE:
            assert backbones is not None
            yield from _inlined(backbones(node.attributes["graph"]), node, graph, next(copies))
            return
        if node.kind == "Loop":
            kinds = zip(node.attributes["body"].inputs, ("INT64", "BOOL"), strict=True)
            for name, kind in kinds:
                known[name] = helper.make_tensor_value_info(name, getattr(TensorProto, kind), [])
        given = {k: of_scope(v) if isinstance(v, Scope) else v for k, v in node.attributes.items()}
        yield helper.make_node(node.kind, node.inputs, node.outputs, **given)

    main = of_scope(graph.scope)
    main.initializer.extend(numpy_helper.from_array(a, n) for n, a in graph.constants.items())
    opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
    return helper.make_model(main, opset_imports=opsets, ir_version=_IR_VERSION)


def _inlined(
    backbone: onnx.GraphProto, call: Node, graph: Graph, copy: int
) -> Iterator[onnx.NodeProto]:
    """The backbone's nodes, renamed for one call. All copies share its weights as constants."""
    names = {one.name: graph.value(numpy_helper.to_array(one)).name for one in backbone.initializer}
    ends = [value.name for value in (*backbone.input, *backbone.output)]
    names |= dict(zip(ends, call.inputs + call.outputs, strict=True)) | {"": ""}
    for node in backbone.node:
        inputs, outputs = (
            [names.get(name, f"b{copy}.{name}") for name in side]
            for side in (node.input, node.output)
        )
        renamed = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
        renamed.attribute.extend(node.attribute)
        yield renamed
