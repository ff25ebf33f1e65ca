"""`netcap tensors`: the norm of each stored tensor, with no graph."""

from __future__ import annotations

import math
from typing import Any

from netcap.analyzers.tensors.listing import listing_of
from netcap.analyzers.tensors.result import TensorListing
from netcap.commands.models import only_match
from netcap.errors import concerning
from netcap.graph.walk import Progress, no_progress
from netcap.loaders import Source, label
from netcap.loaders.stored import stored_tensors
from netcap.options import parse_keywords, takes_options_of


@takes_options_of("tensors")
def tensors(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    spectra: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> TensorListing:
    """List the stored tensors of any model, each with its (p, q) norm. No graph is read.

    Args:
        model: A path, an `onnx.ModelProto`, a state dict or a PyTorch module.
        p: The norm of a row, which is an entry of the first axis.
        q: The norm across rows.
        spectra: Whether to find each matrix's spectral norm, stable rank and `alpha` too, in the listing's `spectra`.
        progress: Is called with the share of the work that is done.

    Returns:
        The listing. A tensor with an entry that is not finite has the norm None, and a warning.

    Raises:
        NetcapError: If the model cannot be read, or an option is wrong.

    Example:
        >>> import netcap, numpy
        >>> listing = netcap.tensors({"weight": numpy.array([[3.0, 4.0], [0.0, 0.0]])}, p=2, q=2)
        >>> [(tensor.name, tensor.norm.value) for tensor in listing.tensors]
        [('weight', 5.0)]
    """
    options = parse_keywords("tensors", keywords, p=p, q=q)
    source = only_match(model)
    with concerning(label(source)):
        stored = stored_tensors(source, options, listing=True)
        return listing_of(label(source), stored, options, spectra, progress or no_progress)
