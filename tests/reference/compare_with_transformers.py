"""Compares the loss and the gradients of `fusesim run model` with those of Hugging Face's own model.

Usage: python compare_with_transformers.py CONFIG.json...

It needs torch, transformers, and fusesim on the PATH. It reads dense models whose modules are named as Llama's are.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

STEP = ["--tp=1", "--batch=1", "--seq=9", "--phase=train", "--dtype=fp32", "--schedule=serial", "--seed=1"]
FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
TOLERANCE = 1e-4


def tensors_of_a_step(config):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["fusesim", "run", "model", "--config", config, *STEP, "--save", folder], check=True, capture_output=True
        )
        files = Path(folder).rglob("*.npy")
        return {file.stem.removesuffix("_rank_0"): torch.tensor(np.load(file)).double() for file in files}


def as_parameter(tensors, parameters, name, prefix=""):
    """fusesim stores a matrix as inputs by outputs, and joins those that run as one GEMM."""
    for fused, parts in FUSED.items():
        for index, part in enumerate(parts):
            if f".{part}." in name:
                sizes = [parameters[name.replace(part, other)].shape[0] for other in parts]
                return tensors[prefix + name.replace(part, fused)].split(sizes, 1)[index].T.squeeze(1)
    tensor = tensors[prefix + name]
    return tensor.reshape(parameters[name].shape) if len(tensor) == 1 else tensor.T


def agrees(config):
    tensors = tensors_of_a_step(config)
    keys = json.loads(Path(config).read_text()) | dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**keys), attn_implementation="eager").double().eval()
    parameters = dict(model.named_parameters())
    for name, parameter in parameters.items():
        parameter.data.copy_(as_parameter(tensors, parameters, name))

    logits = model(tensors["tokens"].long().T).logits[0].double()
    loss = torch.nn.functional.cross_entropy(logits, tensors["labels"].long().flatten(), reduction="none")
    (loss * tensors["d loss"].flatten()).sum().backward()

    loss_error = (loss - tensors["loss"].flatten()).abs().max().item()
    errors = [
        (each.grad - as_parameter(tensors, parameters, name, "d ")).abs().max() for name, each in parameters.items()
    ]
    gradient_error = (max(errors) / max(each.grad.abs().max() for each in parameters.values())).item()
    print(f"{config}: last token's loss {loss[-1]:.6f}; errors: loss {loss_error:.1e}, gradients {gradient_error:.1e}")
    return max(loss_error, gradient_error) < TOLERANCE


if __name__ == "__main__":
    results = [agrees(config) for config in sys.argv[1:]]
    sys.exit(0 if all(results) else 1)
