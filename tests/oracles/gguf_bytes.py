"""What the `gguf` package makes of GGUF files, as JSON.

gguf_bytes.py read FILE…        for each file, its tensors' bytes and those that a token reads
gguf_bytes.py write FILE ORDER  writes a LITTLE- or BIG-endian llama with a layer for each ggml type; gives their bytes
"""

import json
import sys

import gguf
import numpy


def read(path: str) -> dict[str, int]:
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()

    def key(name: str) -> int:
        field = reader.get_field(f"{architecture}.{name}")
        return int(field.contents()) if field else 0

    layers = key("block_count") - key("nextn_predict_layers")
    has_head = any(tensor.name == "output.weight" for tensor in reader.tensors)
    sizes = dict.fromkeys(["tensors", "weights", "experts", "head"], 0)
    for tensor in reader.tensors:
        sizes["tensors"] += int(tensor.n_bytes)
        words = tensor.name.split(".")
        if words[0] == "blk" and int(words[1]) >= layers:
            continue
        if "_exps." in tensor.name:
            sizes["experts"] += tensor.data[: key("expert_used_count")].nbytes
        elif words[0] == "token_embd" and has_head:
            sizes["weights"] += tensor.data[0].nbytes
        else:
            sizes["head" if words[0] in ("output", "token_embd") else "weights"] += int(tensor.n_bytes)
    return sizes


def write(path: str, order: str) -> dict[str, int]:
    writer = gguf.GGUFWriter(path, "llama", endianess=gguf.GGUFEndian[order])
    writer.add_custom_alignment(64)
    writer.add_block_count(len(gguf.GGML_QUANT_SIZES))
    writer.add_embedding_length(512)
    writer.add_head_count(8)
    writer.add_token_list([f"word{number}" for number in range(2000)])
    writer.add_array("nested", [[1, 2], [3]])
    sizes = {}
    for layer, kind in enumerate(gguf.GGML_QUANT_SIZES):
        data = numpy.zeros(gguf.quant_shape_to_byte_shape((3, 512), kind), numpy.uint8)
        writer.add_tensor(f"blk.{layer}.ffn_up.weight", data, raw_dtype=kind)
        sizes[kind.name] = data.nbytes
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sizes


if __name__ == "__main__":
    print(json.dumps(list(map(read, sys.argv[2:])) if sys.argv[1] == "read" else write(*sys.argv[2:])))
