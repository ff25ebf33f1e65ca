"""The nodes of an ONNX model, as calls of operators."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, cast

from onnx import AttributeProto, NodeProto, TensorProto, defs, helper

from netcap.errors import NetcapError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.file import EXPORT_AGAIN
from netcap.loaders.onnx.operators.table import OPERATORS, Operator, unknown

# The domain of the operators that no file holds, and that netcap writes itself while it simplifies a graph.
OWN_DOMAIN = "<netcap>"
# What remains of the quantization of a computed tensor: one float input, one float output, and the setting "rounding".
ROUNDING = "Rounding"
# A Transpose for a tensor whose number of axes is not known yet, with the settings "source" and "destination".
MOVE_AXIS = "MoveAxis"
# Where an item of a split sequence starts or ends, from the axis's length, the position and the parts' sizes.
ITEM_BOUND = "ItemBound"
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass(frozen=True, eq=False)
class Call:
    """One use of an operator, with the names of the tensors that it reads and writes."""

    operator: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]
    # What the call's subgraphs read from around it.
    captured: tuple[str, ...] = ()
    # Further attributes, as Python objects. Only a call that netcap wrote has them.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The last passes of `normalize` set these: the computed tensors whose values it reads, and what else they find.
    sources: tuple[str, ...] = ()
    own_traits: Trait = Trait.NONE

    @cached_property
    def name(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @cached_property
    def record(self) -> Operator:
        return OPERATORS.get(self.name) or unknown(self.operator)

    @cached_property
    def traits(self) -> Trait:
        to_float = self.name == "Cast" and "to" in self.attributes and self.attributes["to"].i in _FLOATS
        # Joining flags is slow, and most calls have none of their own.
        traits = self.record.traits | self.own_traits if self.own_traits is not Trait.NONE else self.record.traits
        return traits | Trait.VIEW if to_float else traits

    @property
    def is_view(self) -> bool:
        return Trait.VIEW in self.traits

    @property
    def value_inputs(self) -> tuple[str, ...]:
        """The inputs whose values matter, not only their shape or type."""
        if self.operator in ("Shape", "Size"):
            return ()
        return self.inputs[:1] if self.operator == "CastLike" else self.inputs + self.captured

    def needs_only_shape(self, valued: Collection[str]) -> bool:
        """Whether it is entrywise, and its result is none of the `valued` tensors. Then it needs no lowering."""
        if self.outputs[0] in valued or len(self.writes) != 1:
            return False
        return Trait.KEEPS_SHAPE in self.traits or Trait.BROADCASTS in self.traits

    @property
    def is_rounding(self) -> bool:
        return (self.domain, self.operator) == (OWN_DOMAIN, ROUNDING)

    @cached_property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captured) if name]

    @cached_property
    def writes(self) -> list[str]:
        return [name for name in self.outputs if name]

    def __str__(self) -> str:
        return f"{self.operator} at {next(iter(self.writes), '')!r}"

    def schema(self) -> defs.OpSchema:
        """The specification of this operator at its opset, which the call must obey."""
        attributes = tuple((name, attribute.type) for name, attribute in self.attributes.items())
        given = tuple(map(bool, self.inputs))
        return _obeyed_schema(self.operator, self.domain, self.opset, given, len(self.outputs), attributes)

    def as_node(self) -> NodeProto:
        node = NodeProto(op_type=self.operator, domain=self.domain, input=self.inputs, output=self.outputs)
        for name, attribute in self.attributes.items():
            node.attribute.append(attribute)
            # That of a function's argument has the argument's name.
            node.attribute[-1].name = name
        return node

    def values(self) -> dict[str, Any]:
        values = {name: helper.get_attribute_value(attribute) for name, attribute in self.attributes.items()}
        decoded = {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}
        return {**decoded, **self.settings}


@lru_cache(maxsize=1024)
def _obeyed_schema(
    operator: str, domain: str, opset: int, given: Sequence[bool], outputs: int, attributes: Sequence[tuple[str, int]]
) -> defs.OpSchema:
    """Cached, because onnx builds a schema's parts anew each time, and a model repeats few forms of call."""
    if domain == OWN_DOMAIN:
        return defs.OpSchema(operator, domain, 1)
    try:
        schema = defs.get_schema(operator, opset, domain)
    except defs.SchemaError:
        raise NetcapError(f"opset {opset} has no such operator", EXPORT_AGAIN) from None
    optional = defs.OpSchema.FormalParameterOption.Optional
    formal = schema.inputs
    if not schema.min_input <= len(given) <= schema.max_input or any(
        not is_given and formal[min(i, len(formal) - 1)].option != optional for i, is_given in enumerate(given)
    ):
        raise NetcapError("it has the wrong number of inputs", EXPORT_AGAIN)
    if not schema.min_output <= outputs <= schema.max_output:
        raise NetcapError("it has the wrong number of outputs", EXPORT_AGAIN)
    known = schema.attributes
    for name, kind in attributes:
        if name not in known or int(cast(int, known[name].type)) != kind:
            raise NetcapError(f"opset {opset} has no attribute {name!r} of that type", EXPORT_AGAIN)
    if missing := [name for name, formal in known.items() if formal.required and name not in dict(attributes)]:
        raise NetcapError(f"the attribute {missing[0]!r} is missing", EXPORT_AGAIN)
    return schema


def constant_call(value: object, result: str) -> Call:
    """A Constant of a dense or sparse proto, or a Tensor. Before opset 11, the value had to be a real attribute."""
    return Call("Constant", "", 11, (), (result,), {}, settings={"value": value})
