"""Gives the sweep of tuning.kdl to Kernel Tuner, through CuPy, and prints its winner."""

from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel  # type: ignore[import-not-found]

ELEMENTS = 2**25


def main() -> None:
    x = np.random.default_rng(1).random(ELEMENTS, dtype=np.float32)
    results, _ = tune_kernel(
        "scale",
        Path(__file__).with_name("kernels.cu").read_text(),
        ELEMENTS,
        [x, np.zeros_like(x), np.int32(ELEMENTS)],
        {"block_size_x": [32, 64, 96, 128, 192, 256, 384, 512, 768, 1024], "each": [1, 2, 3, 4, 5, 6, 7, 8, 12, 16]},
        grid_div_x=["block_size_x", "each"],
        answer=[None, 2 * x + 1, None],
        lang="cupy",
        quiet=True,
    )
    best = min(results, key=lambda result: result["time"])
    print(f"block={best['block_size_x']}, each={best['each']} is the fastest of {len(results)}: {best['time']:.4f} ms")


if __name__ == "__main__":
    main()
