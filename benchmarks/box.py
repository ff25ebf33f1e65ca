"""python benchmarks/box.py NETWORK.onnx PROPERTY.vnnlib

Times `netcap lipschitz --box` for ACAS Xu's network 1-1 on its property 3, and fails if a target is missed.
The files are ACASXU_run2a_1_1_batch_2000.onnx and prop_3.vnnlib, from benchmarks/acasxu in VNN-COMP 2021's repository.
"""

import json
import resource
import subprocess
import sys
import time

from timing import row


def rows(network, box):
    command = [sys.executable, "-m", "netcap", "lipschitz", network, "--box", box, "--format", "json"]
    start = time.perf_counter()
    bracket = json.loads(subprocess.check_output(command))["slopes"]["2"]
    seconds = time.perf_counter() - start
    mebibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    yield row("ACAS Xu on property 3, l2 bound / 110", bracket["upper"]["value"], 110, "", 1)
    yield row("ACAS Xu on property 3 / 30 s", seconds, 30, "s", 1)
    yield row("ACAS Xu on property 3 / 1 GiB", mebibytes, 1024, "MiB", 1)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    met = list(rows(*sys.argv[1:]))
    sys.exit(not all(met))
