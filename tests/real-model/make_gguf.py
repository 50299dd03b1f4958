"""Downloads SmolLM2-135M-Instruct and writes it as a GGUF file: make_gguf.py model.gguf"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
config = json.loads(Path(hf_hub_download(REPO, "config.json")).read_bytes())
tokenizer = json.loads(Path(hf_hub_download(REPO, "tokenizer.json")).read_bytes())
layers = config["num_hidden_layers"]
heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]

out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_block_count(layers)
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(heads)
out.add_head_count_kv(kv_heads)
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_freq_base(config["rope_theta"])

vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
tokens = sorted(vocabulary, key=vocabulary.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types(
    [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
)
out.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
out.add_bos_token_id(config["bos_token_id"])
out.add_eos_token_id(config["eos_token_id"])
out.add_add_bos_token(False)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for name, stored in load_file(hf_hub_download(REPO, "model.safetensors")).items():
    weights = stored.astype(np.float32 if stored.ndim == 1 else np.float16)
    if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
        # Within a head, llama.cpp rotates neighbouring rows; the checkpoint pairs its two halves.
        halves = np.split(weights.reshape(count, -1, weights.shape[1]), 2, axis=1)
        weights = np.stack(halves, axis=2).reshape(weights.shape)
    tensor = names.get_name(name, try_suffixes=(".weight",))
    if tensor is None:
        sys.exit(f"llama.cpp has no name for the tensor {name}")
    out.add_tensor(tensor, weights)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
