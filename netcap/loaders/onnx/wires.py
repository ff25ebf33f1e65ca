"""Which tensors are computed from the inputs' values, and how they are connected."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnx import TensorProto

from netcap.errors import NetcapError
from netcap.loaders.heads import HEADS, Wire
from netcap.loaders.onnx.calls import MOVE_AXIS, OWN_DOMAIN, Call
from netcap.loaders.onnx.constants import value_inputs
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.weights.tensors import Tensor

RESHAPES = frozenset({"Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
CASTS = frozenset({"Cast", "CastLike"})
_VIEWS = RESHAPES | {"Transpose", "CastLike", f"{OWN_DOMAIN}.{MOVE_AXIS}"}
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_LABEL_LOOKUPS = {"Gather", "ArrayFeatureExtractor", "LabelEncoder", "CategoryMapper"}


def is_view(call: Call) -> bool:
    if call.name == "Cast":
        return "to" in call.attributes and call.attributes["to"].i in _FLOATS
    return call.name in _VIEWS or call.is_rounding


def known_value(known: KnownValues, name: str) -> Tensor | None:
    """None also for a constant that cannot be folded. If it is measured, the lowering says why."""
    try:
        return known.get(name)
    except NetcapError:
        return None


def computed_tensors(calls: Sequence[Call], inputs: Collection[str]) -> set[str]:
    computed = set(inputs)
    for call in calls:
        if call.operator.startswith(_RANDOM) or not computed.isdisjoint(value_inputs(call)):
            computed.update(call.writes)
    return computed


def wires_of(file: OnnxFile, calls: Sequence[Call], computed: Collection[str]) -> list[Wire]:
    """One for each call whose result is computed."""
    known = KnownValues(file, calls if any(call.operator in HEADS for call in calls) else ())
    # The results of ArgMax, as they are looked up, cast and reshaped.
    labels: set[str] = set()
    # Without a head before it, nothing asks for the size of a constant, which may be costly to fold.
    after_squashing: set[str] = set()
    wires = []
    for call in (call for call in calls if call.writes[0] in computed):
        reads = [name for name in value_inputs(call) if name in computed]
        view = is_view(call)
        of_labels = bool(reads) and labels.issuperset(reads)
        is_label = of_labels and (view or call.name in CASTS or _looks_up_labels(call, computed, known))
        if is_label or call.operator in ("ArgMax", "ClassifierHead"):
            labels.add(call.outputs[0])
        follows = not after_squashing.isdisjoint(reads)
        if follows or call.operator in HEADS:
            after_squashing.update(call.writes)
        presents = follows and (is_label or _presents_probabilities(call, known))
        scales = follows and _scales_entries(call, computed, known)
        wires.append(Wire(call.operator, reads, call.writes, view, scales, presents))
    return wires


def _scales_entries(call: Call, computed: Collection[str], known: KnownValues) -> bool:
    if call.operator == "Scaler":
        return "scale" in call.attributes and len(call.attributes["scale"].floats) > 1
    if call.operator not in ("Mul", "Div", "PRelu", "BatchNormalization"):
        return False
    for name in (name for name in call.reads if name not in computed):
        constant = known_value(known, name)
        if constant is None or constant.size > 1:
            return True
    return False


def _looks_up_labels(call: Call, computed: Collection[str], known: KnownValues) -> bool:
    """Labels are whole numbers or text. A table of floats, such as a codebook, holds what training has set."""
    if call.operator not in _LABEL_LOOKUPS:
        return False
    if call.inputs[0] in computed:
        return call.domain == "ai.onnx.ml" and len(call.inputs) == 1 and "values_floats" not in call.attributes
    table = known_value(known, call.inputs[0])
    return table is not None and len(table.shape) == 1 and table.dtype.kind in "iubOU"


def _presents_probabilities(call: Call, known: KnownValues) -> bool:
    """What scikit-learn puts after a head: a division by the sum, and [1 - p, p]."""
    if call.operator == "Normalizer":
        return True
    if call.name == "Concat" and len(call.inputs) == 2 and (first := known.writer(call.inputs[0])):
        return first.name == "Sub" and first.inputs[1:] == call.inputs[1:]
    if call.name == "Sub" and len(call.inputs) == 2 and (squashing := known.writer(call.inputs[1])):
        one = known_value(known, call.inputs[0])
        return squashing.name == "Sigmoid" and one is not None and one.size == 1 and one.whole().item() == 1
    return False
