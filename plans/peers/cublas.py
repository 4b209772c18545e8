"""Prints cuBLAS's TFLOPS through PyTorch, on the operands and with the rests of echolock's `mma` bursts."""

import statistics
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found]

SIDE, PRODUCTS, LAUNCHES = 8192, 3, 12


def burst(multiply: Callable[[], object]) -> float:
    """The median of short runs, each followed by a rest of twice its length."""
    seconds: list[float] = []
    for _ in range(LAUNCHES):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Untimed, so that the host is ahead of the device when the timing starts.
        multiply()
        start.record()
        for _ in range(PRODUCTS):
            multiply()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3)
        time.sleep(2 * seconds[-1] * (PRODUCTS + 1) / PRODUCTS)
    return PRODUCTS * 2 * SIDE**3 / statistics.median(seconds) / 1e12


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    one = torch.ones((), device="cuda")

    def scaled(a: object, b: object) -> object:
        return torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)

    def rate(dtype: object, multiply: Callable[[object, object], object]) -> float:
        a, b = (torch.randint(-2, 3, (SIDE, SIDE), device="cuda").float().to(dtype) for _ in range(2))
        return burst(lambda: multiply(a, b.t()))

    print(f"fp16 {rate(torch.float16, torch.mm):.1f}")
    print(f"bf16 {rate(torch.bfloat16, torch.mm):.1f}")
    print(f"tf32 {rate(torch.float32, torch.mm):.1f}")
    print(f"fp8 {rate(torch.float8_e4m3fn, scaled):.1f}")
    print(f"int8 {rate(torch.int8, torch._int_mm):.1f}")


if __name__ == "__main__":
    main()
