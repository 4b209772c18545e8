"""Writes tests/fixtures/models/transformers.jsonl: what transformers reads to decode one token, for each case below.

    pip install torch==2.16.0 transformers==5.27.1
    python tests/oracles/transformers_reads.py > tests/fixtures/models/transformers.jsonl

Each model is built on the meta device and really run, and the bytes are those that its operators touch. No formula
of echolock's is repeated here. torch is too large for CI, which is why the output is committed.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode
from transformers.core_model_loading import revert_weight_conversion

LLAMA_8B = dict(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8, max_position_embeddings=131072)
QWEN_7B = dict(
    vocab_size=152064,
    hidden_size=3584,
    intermediate_size=18944,
    num_hidden_layers=28,
    num_attention_heads=28,
    num_key_value_heads=4,
)
FEW_LAYERS = dict(num_hidden_layers=4)

# Each model type, and where its config differs from transformers' default.
CASES: dict[str, dict[str, Any]] = {
    "llama": LLAMA_8B,
    "qwen2": QWEN_7B,
    "qwen3": dict(FEW_LAYERS, hidden_size=1024, num_key_value_heads=8, tie_word_embeddings=True),
    "mistral": {},
    "phi3": dict(sliding_window=2047),
    "gpt2": {},
    "gemma2": {},
    "gemma3": {},
    "gemma3n_text": {},
    "gemma4_text": dict(num_hidden_layers=24, num_kv_shared_layers=12),
    "cohere2": {},
    "qwen2_5_vl": dict(text_config=QWEN_7B | dict(rope_parameters=dict(mrope_section=[16, 24, 24]))),
    "mixtral": {},
    "qwen2_moe": {},
    "qwen3_moe": {},
    "gpt_oss": {},
    "llama4_text": dict(interleave_moe_layer_step=2),
    "glm4_moe": dict(head_dim=128, attention_bias=True),
    "glm4_moe_lite": {},
    "deepseek_v2": dict(FEW_LAYERS, num_experts_per_tok=6, first_k_dense_replace=1, q_lora_rank=None),
    "deepseek_v3": FEW_LAYERS,
    "qwen3_next": {},
    "qwen3_5": {},
    "qwen3_5_moe": dict(text_config=FEW_LAYERS),
    "kimi_linear": dict(num_hidden_layers=5),
    "mamba": FEW_LAYERS,
    "mamba2": {},
    "jamba": {},
    "nemotron_h": {},
    "falcon_h1": {},
    "granitemoehybrid": dict(FEW_LAYERS, layer_types=["mamba", "attention", "mamba", "mamba"]),
    "lfm2": dict(FEW_LAYERS, full_attn_idxs=[2]),
    "ministral": dict(FEW_LAYERS, head_dim=128),
    "qwen3_vl": dict(text_config=FEW_LAYERS),
    "qwen3_vl_moe": dict(text_config=FEW_LAYERS),
    "qwen2_vl": dict(text_config=FEW_LAYERS),
    "mistral3": {},
}
CASES |= dict.fromkeys(["ministral3", "gemma", "granite", "smollm3", "olmo2", "olmo3", "glm4", "cohere"], FEW_LAYERS)
CASES |= dict.fromkeys(["granitemoe", "olmoe", "phimoe", "ernie4_5_moe", "minimax_m2", "seed_oss"], FEW_LAYERS)
CASES |= dict.fromkeys(["phi", "gpt_neox", "falcon", "starcoder2", "exaone4", "apertus"], FEW_LAYERS)

LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.index.Tensor, torch.ops.aten.index_select.default)


def storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Touched(TorchDispatchMode):  # type: ignore[misc]
    """Counts the elements that operators read from each tensor's storage. A look-up reads only what it returns."""

    def __init__(self) -> None:
        super().__init__()
        self.elements: Counter[int] = Counter()

    def __torch_dispatch__(
        self,
        operator: torch._ops.OpOverload,
        _: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = operator(*args, **(kwargs or {}))
        if operator in LOOKUPS:
            self.elements[storage(args[0])] += result.numel()
        elif not operator.is_view:
            for argument in filter(torch.is_tensor, tree_leaves(args)):
                self.elements[storage(argument)] += argument.numel()
        return result


def build(config: transformers.PreTrainedConfig) -> torch.nn.Module:
    auto = transformers.AutoModelForImageTextToText if hasattr(config, "vision_config") else None
    with torch.device("meta"):
        model = (auto or transformers.AutoModelForCausalLM).from_config(config, dtype=torch.bfloat16)
    # This form gathers the chosen experts by index, and needs no values to do so.
    model.set_experts_implementation("batched_mm")
    model.set_attn_implementation("eager")
    return model.eval().requires_grad_(False)


def saved(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The state without the second name of a tied tensor."""
    first: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict().items():
        first.setdefault(storage(tensor), (name, tensor))
    return dict(first.values())


def listed(tensors: dict[str, torch.Tensor]) -> Iterator[list[object]]:
    """A checkpoint's tensors in short: a name with `#` for its numbers, the type, the shape, and each `#`'s numbers."""
    groups = defaultdict(list)
    for name, tensor in tensors.items():
        kind = {torch.bfloat16: "BF16", torch.float32: "F32", torch.int64: "I64", torch.bool: "BOOL"}[tensor.dtype]
        numbers = tuple(map(int, re.findall(r"(?<=\.)\d+(?=\.)", name)))
        groups[re.sub(r"(?<=\.)\d+(?=\.)", "#", name), kind, tuple(tensor.shape)].append(numbers)
    for (name, kind, shape), all_numbers in groups.items():
        each = [sorted(set(numbers)) for numbers in zip(*all_numbers, strict=True)]
        assert len(all_numbers) == torch.Size(map(len, each)).numel(), name
        # A single number stands for all those below it.
        yield [name, kind, shape, [len(own) if own == list(range(len(own))) else own for own in each]]


def run(model: torch.nn.Module, tokens: int, cache: transformers.Cache) -> None:
    model(input_ids=torch.zeros(1, tokens, dtype=torch.long, device="meta"), cache=cache, use_cache=True)


def counting(function: Callable[..., Any], count: Callable[..., None]) -> Callable[..., Any]:
    """`function`, which also shows its result and its arguments to `count`."""

    def wrapped(*args: object, **kwargs: object) -> object:
        result = function(*args, **kwargs)
        count(result, *args)
        return result

    return wrapped


def state_elements(cache: transformers.Cache) -> int:
    """transformers keeps a convolution's newest input too, which the next step drops unread."""
    total = 0
    for layer in cache.layers:
        total += sum(it[..., 1:].numel() for it in tree_leaves(getattr(layer, "conv_states", [])) if it is not None)
        total += sum(it.numel() for it in tree_leaves(getattr(layer, "recurrent_states", [])) if it is not None)
    return total


def measure(model_type: str, changes: dict[str, Any]) -> dict[str, object]:
    config = transformers.AutoConfig.for_model(model_type, **changes)
    model, text = build(config), config.get_text_config()
    tensors, cache = saved(model), transformers.DynamicCache(config=text)
    # Past every window. A recurrent layer is slow to run, and has none.
    depth = 100 if any(hasattr(layer, "conv_states") for layer in cache.layers) else 9000
    depth = min(depth, getattr(text, "n_positions", depth))
    run(model, depth - 1, cache)

    kept: list[int] = []
    attended: list[int] = []
    cache.update = counting(cache.update, lambda result, *_: kept.extend(part.numel() for part in result))
    code = sys.modules[type(model).__module__]
    # Layers that share a cache update none, so theirs are counted where they attend.
    shares = getattr(text, "num_kv_shared_layers", 0) > 0
    if shares:
        attend = counting(
            code.eager_attention_forward, lambda _, *args: attended.extend(it.numel() for it in args[2:4])
        )
        vars(code).update(eager_attention_forward=attend)
    with Touched() as touched:
        run(model, 1, cache)
    state, weights_read = state_elements(cache), 0
    cache_bytes, cache_read = 2 * sum(kept), 2 * sum(attended if shares else kept)
    for name, tensor in tensors.items():
        elements = min(tensor.numel(), touched.elements[storage(tensor)])
        # This model multiplies by every expert, and gives zeros to those that were not chosen.
        if model_type == "llama4_text" and ".experts." in name:
            elements = elements * text.num_experts_per_tok // text.num_local_experts
        weights_read += elements * tensor.element_size()

    # A recurrent layer pads its first token to a whole chunk, so there the second token is counted.
    cache, flops_depth = transformers.DynamicCache(config=text), int(state > 0)
    for _ in range(flops_depth + 1):
        with FlopCounterMode(display=False) as flops:
            run(model, 1, cache)
    keys = json.loads(config.to_json_string(use_diff=True))
    return {
        "model_type": model_type,
        "tensor_bytes": sum(tensor.nbytes for tensor in tensors.values()),
        "parameters": sum(tensor.numel() for tensor in tensors.values()),
        "weights_read_bytes": weights_read,
        "depth": depth,
        "cache_bytes": cache_bytes,
        "cache_read_bytes": cache_read,
        "state_elements": state,
        "flops_depth": flops_depth,
        "flops": flops.get_total_flops() - 2 * model.get_output_embeddings().weight.numel(),
        "config": keys,
        "tensors": list(listed(revert_weight_conversion(model, tensors))),
    }


if __name__ == "__main__":
    for case in CASES.items():
        print(json.dumps(measure(*case), separators=(",", ":")), flush=True)
