"""Backbones with random weights, stored as timm and transformers store theirs."""

import json

import numpy as np
import safetensors.numpy


def save(folder, config, shapes):
    generator = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, np.float32)
        tensors[name] = (
            1 + values / 10
            if len(shape) == 1 and "bias" not in name and "mean" not in name
            else values / np.float32(np.sqrt(np.prod(shape[1:]) + 9))
        )
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def save_resnet(folder):
    shapes, inputs = {"fc.weight": (5, 512), "fc.bias": (5,)}, 64

    def conv(name, norm, outputs, inputs, size):
        shapes[f"{name}.weight"] = (outputs, inputs, size, size)
        for part in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            shapes[f"{norm}.{part}"] = (outputs,)

    conv("conv1", "bn1", 64, 3, 7)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            conv(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            conv(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                conv(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    return save(folder, {"architecture": "resnet18"}, shapes)


def save_dinov2(folder):
    block = "encoder.layer.0"
    layers = {
        "embeddings.patch_embeddings.projection": (64, 3, 14, 14),
        "layernorm": (64,),
        f"{block}.norm1": (64,),
        f"{block}.norm2": (64,),
        f"{block}.attention.output.dense": (64, 64),
        f"{block}.mlp.fc1": (256, 64),
        f"{block}.mlp.fc2": (64, 256),
        **{f"{block}.attention.attention.{role}": (64, 64) for role in ("query", "key", "value")},
    }
    shapes = {
        "embeddings.cls_token": (1, 1, 64),
        "embeddings.mask_token": (1, 64),
        "embeddings.position_embeddings": (1, 26, 64),
        f"{block}.layer_scale1.lambda1": (64,),
        f"{block}.layer_scale2.lambda1": (64,),
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
    }
    config = {
        "model_type": "dinov2",
        "hidden_size": 64,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
    }
    return save(folder, config, shapes)
