"""Prints the GB/s at which safetensors loads a file onto the GPU: from the disk, and then from the page cache."""

import os
import sys
import time

import torch  # type: ignore[import-not-found]
from safetensors.torch import load_file  # type: ignore[import-not-found]


def evict(path: str) -> None:
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rate(path: str) -> float:
    start = time.perf_counter()
    tensors = load_file(path, device="cuda")
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    del tensors
    return os.path.getsize(path) / seconds / 1e9


def main() -> None:
    path = sys.argv[1]
    # PyTorch keeps this block for the tensors, so that allocating is not timed, as it is not in `file_load`.
    torch.empty(os.path.getsize(path), dtype=torch.uint8, device="cuda")
    evict(path)
    print(f"cold {rate(path):.3f}")
    print(f"cached {rate(path):.3f}")


if __name__ == "__main__":
    main()
