"""The measure that `netcap lipschitz` proves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netcap.analyzers.measures.entry import measure

if TYPE_CHECKING:
    from netcap.analyzers.sensitivity.upper.compose import UpperBound
    from netcap.analyzers.subject import Subject

_AS_READ = (
    "Bounds on the slope are proved for the network as netcap reads it, in exact arithmetic: an activation that the "
    "file spells out is the exact function, and a runtime's rounding is left out."
)


def proved_slope(subject: Subject) -> UpperBound:
    from netcap.analyzers.sensitivity.upper.compose import upper_bound

    subject.note(_AS_READ)
    return upper_bound(subject.layering, subject.progress)


@measure("bounds the slope, in the Euclidean norm", reported="if named", slow=True)
def lipschitz_2(subject: Subject) -> float:
    graph = subject.layering.graph
    if len(graph.inputs) > 1 or sum(port.node.size for port in graph.output_ports if port.node) > 1:
        subject.note("lipschitz_2 takes all inputs as one vector, and all outputs as another.")
    return subject.shared(proved_slope).ln
