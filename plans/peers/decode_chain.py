"""Prints the tokens a second of Llama 3.1 8B's matrix-vector products in bf16, through cuBLAS, as one CUDA graph.

The chain is that of echolock's `decode` at depth 0: Q, K and V are one matrix, as are gate and up, and each product
takes the start of the last one's output.
"""

import statistics

import torch  # type: ignore[import-not-found]

HIDDEN, FEED_FORWARD, LAYERS, TOKENS = 4096, 14336, 32, 60
LAYER = [(HIDDEN + 2 * 1024, HIDDEN), (HIDDEN, HIDDEN), (2 * FEED_FORWARD, HIDDEN), (HIDDEN, FEED_FORWARD)]


def main() -> None:
    shapes = [*LAYER * LAYERS, (128256, HIDDEN)]
    # Scaled so that the activations neither overflow nor fade to zeros.
    weights = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) / shape[1] ** 0.5 for shape in shapes]
    first = torch.randn(1, HIDDEN, device="cuda", dtype=torch.bfloat16)

    def token() -> None:
        x = first
        for weight in weights:
            x = torch.nn.functional.linear(x[:, : weight.shape[1]], weight)

    token()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        token()
    milliseconds: list[float] = []
    for _ in range(TOKENS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Untimed, so that the host is ahead of the device when the timing starts.
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    print(f"tokens {1e3 / statistics.median(milliseconds):.2f}")


if __name__ == "__main__":
    main()
