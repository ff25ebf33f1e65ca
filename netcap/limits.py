"""The sizes past which netcap refuses a file, before it allocates for it."""

from __future__ import annotations

from dataclasses import dataclass

from netcap.errors import NetcapError


@dataclass(frozen=True)
class SizeLimit:
    most: int
    of: str
    remedy: str

    def check(self, amount: float, subject: str) -> None:
        if amount > self.most:
            shown = f"{int(amount):,}" if amount < 1e18 else "over 10^18"
            raise NetcapError(f"{subject} has {shown} {self.of}; the limit is {self.most:,}", self.remedy)


_DAMAGED = "Check that the file is a trained model, and export it again."
_SMALLER = "Export the model for a smaller input, or give a smaller --input-shape."

UNITS = SizeLimit(2**27, "entries", _SMALLER)
AXES = SizeLimit(16, "axes", _DAMAGED)
WINDOW_ENTRIES = SizeLimit(2**25, "window entries along one axis", _SMALLER)
CONSTANT_BYTES = SizeLimit(2**30, "bytes", "Store the weight in the file instead of computing it in the graph.")
ALL_CONSTANT_BYTES = SizeLimit(2**31, "bytes", "Export the model with constant folding.")
CONSTANT_WORK = SizeLimit(2**32, "operations to fold", "Export the model with constant folding.")
SPARSE_ENTRIES = SizeLimit(2**30, "entries once it is dense", "Export the model with dense weights.")
NODES = SizeLimit(200_000, "nodes", _DAMAGED)
FUNCTION_NESTING = SizeLimit(64, "levels of nesting", "Check that no local function calls itself.")
UNPACKED_MODEL = SizeLimit(2**30, "bytes or more once unpacked", "Unpack it with gunzip, and give netcap the result.")
UNPACKED_DATA = SizeLimit(2**31, "bytes once unpacked", "Save each array as an .npy file in a folder, and give that.")
TEXT_BYTES = SizeLimit(2**28, "bytes", "Check that this is the file that you meant.")
DENSE_WEIGHTS = SizeLimit(2**26, "weights as dense matrices", "Rewrite a smaller network.")
