"""Seeded fuzzing of what netcap parses itself. A case returns its outcome, and raises on a fault."""

from netcap import NetcapError
from tests.fuzz.deployed import deployed_case
from tests.fuzz.onnx_graphs import onnx_case
from tests.fuzz.operators import operator_case
from tests.fuzz.typed_files import architecture_case, baseline_case, budget_case, checkpoint_case, property_case

# Each seed picks its kind from this list.
KINDS = [*[onnx_case] * 4, *[operator_case] * 2, checkpoint_case, architecture_case, budget_case, baseline_case]
KINDS += [deployed_case] * 2 + [property_case]


def run_case(seed, folder):
    case = KINDS[seed % len(KINDS)]
    try:
        return case.__name__, case(seed, folder)
    except NetcapError as error:
        if "internal error" in str(error) or "out of memory" in str(error):
            raise
        return case.__name__, "refused"
