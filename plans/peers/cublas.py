"""Prints the TFLOPS of cuBLAS and cuSPARSELt through PyTorch, at 8192³, in the windows of `mma` and `gemm`.

Each line is a library, a format, the data, a window and a rate.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch  # type: ignore[import-not-found]

SIDE, PRODUCTS, BURSTS, SUSTAINED_SECONDS = 8192, 3, 12, 2.0
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "fp8": torch.float8_e4m3fn}


def seconds_each(multiply: Callable[[], object], products: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # Untimed, so that the host is ahead of the device when the timing starts.
    multiply()
    start.record()
    for _ in range(products):
        multiply()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / products


def burst(multiply: Callable[[], object]) -> float:
    """The median of short runs, each followed by a rest of twice its length."""
    seconds: list[float] = []
    for _ in range(BURSTS):
        seconds.append(seconds_each(multiply, PRODUCTS))
        time.sleep(2 * seconds[-1] * (PRODUCTS + 1))
    return 2 * SIDE**3 / statistics.median(seconds) / 1e12


def sustained(multiply: Callable[[], object]) -> float:
    """Back to back, after as long again for the power cap to settle."""
    products = round(SUSTAINED_SECONDS / seconds_each(multiply, PRODUCTS))
    seconds_each(multiply, products)
    return 2 * SIDE**3 / seconds_each(multiply, products) / 1e12


def operand(name: str, data: str) -> "torch.Tensor":
    if data == "integers":
        values = torch.randint(-2, 3, (SIDE, SIDE), device="cuda").float()
    else:
        values = torch.randn(SIDE, SIDE, device="cuda") * (32 if name == "int8" else 1)
    return values.clamp(-128, 127).to(TYPES.get(name, torch.int8))


def dense(name: str, data: str) -> Callable[[], object]:
    a, b, one = operand(name, data), operand(name, data).t(), torch.ones((), device="cuda")
    if name == "fp8":
        return partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return partial(torch._int_mm if name == "int8" else torch.mm, a, b)


def sparse(name: str) -> Callable[[], object]:
    """The fastest algorithm, as a graph, since PyTorch plans the product anew at each call."""
    kept = torch.rand(SIDE, SIDE // 4, 4, device="cuda").argsort().reshape(SIDE, SIDE) < 2
    a, b = torch._cslt_compress(operand(name, "integers") * kept), operand(name, "integers").t()
    algorithm = torch._cslt_sparse_mm_search(a, b)
    torch._cslt_sparse_mm(a, b, alg_id=algorithm)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch._cslt_sparse_mm(a, b, alg_id=algorithm)

    def replay(_alive: object = (a, b)) -> None:
        graph.replay()

    return replay


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    for name in [*TYPES, "int8"]:
        for data in ["integers", "normal"]:
            print(f"cublas {name} {data} burst {burst(dense(name, data)):.1f}")
    for name in ["fp16", "bf16"] if torch.backends.cusparselt.is_available() else []:
        print(f"cusparselt {name} integers burst {burst(sparse(name)):.1f}")
    print(f"cublas bf16 normal sustained {sustained(dense('bf16', 'normal')):.1f}")


if __name__ == "__main__":
    main()
