"""Real small models behind llama.cpp. Their makers publish safetensors, which are converted once, into .models/."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy
import safetensors
from huggingface_hub import hf_hub_download

from benchmarks.rig import free_port

ROOT = Path(__file__).parents[1]
SERVER = ROOT / ".tools/bin/llama-server"
CHAT = os.environ.get("CHAT_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
TOOL_USER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"


@contextmanager
def serving(name):
    """Yields its base URL."""
    port, options = free_port(), ["--embeddings"] if name == EMBEDDING else ["--ctx-size", "4096", "--parallel", "1"]
    if name == TOOL_USER:
        options += ["--jinja", "--chat-template-file", Path(__file__).with_name("tool_use.jinja")]
    command = [SERVER, "--model", _converted(name), "--host", "127.0.0.1", "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            assert server.poll() is None, f"llama-server did not load {name}"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _converted(name):
    if not (path := ROOT / ".models" / f"{name.partition('/')[2]}.gguf").exists():
        path.parent.mkdir(exist_ok=True)
        _convert(name, partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path


def _convert(name, path):
    config, tokenizer, about = (
        json.loads(Path(hf_hub_download(name, f"{file}.json")).read_bytes())
        for file in ("config", "tokenizer", "tokenizer_config")
    )
    writer, heads = gguf.GGUFWriter(path, config["model_type"]), config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    tokens = sorted(vocabulary := tokenizer["model"]["vocab"], key=vocabulary.get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    if is_bert := config["model_type"] == "bert":
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_tokenizer_model("bert")
        writer.add_token_type_count(config["type_vocab_size"])
        writer.add_token_list([t if t in special else t[2:] if t.startswith("##") else f"▁{t}" for t in tokens])
    else:
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_merges(tokenizer["model"]["merges"])
        writer.add_eos_token_id(config["eos_token_id"])
        writer.add_add_bos_token(False)
        writer.add_chat_template(about["chat_template"])
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH.BERT if is_bert else gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]
    )
    for key, tensor in safetensors.deserialize(Path(hf_hub_download(name, "model.safetensors")).read_bytes()):
        if re.search("pooler|position_ids", key):
            continue
        data = numpy.frombuffer(tensor["data"], numpy.float32 if is_bert else numpy.uint16).reshape(tensor["shape"])
        data = data if is_bert else (data.astype(numpy.uint32) << 16).view(numpy.float32)  # from bfloat16
        if rotated := re.search(r"([qk])_proj", key):  # llama.cpp pairs neighbours where transformers pairs halves
            count = heads if rotated[1] == "q" else config["num_key_value_heads"]
            data = data.reshape(count, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if data.ndim == 2 and not is_bert else "F32"]
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), gguf.quantize(data, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
