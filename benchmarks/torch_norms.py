"""The least PyTorch script that gives each tensor's norm. It prints the seconds that it took after its imports."""

import sys
import time

import torch
from safetensors import safe_open

start = time.perf_counter()
with safe_open(sys.argv[1], "pt") as file:
    norms = [torch.linalg.vector_norm(file.get_tensor(name), dtype=torch.float32) for name in file.keys()]  # noqa: SIM118
print(time.perf_counter() - start)
