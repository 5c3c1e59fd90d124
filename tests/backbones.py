"""Backbones with random weights, stored as timm and transformers store theirs."""

import json

import numpy as np
import safetensors.numpy


def save(folder, config, shapes):
    generator = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, np.float32)
        tensors[name] = np.asarray(
            1 + values / 10
            if "gain" in name or (len(shape) == 1 and "bias" not in name and "mean" not in name)
            else values / np.float32(np.sqrt(np.prod(shape[1:]) + 9))
        )
    folder.mkdir(parents=True)
    (folder / "preprocessor_config.json").write_text("{}")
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


def save_vit(folder, classes=("x", "y")):
    """A ViTForImageClassification."""
    block = "vit.encoder.layer.0"
    layers = {
        "vit.embeddings.patch_embeddings.projection": (64, 3, 4, 4),
        "vit.layernorm": (64,),
        f"{block}.layernorm_before": (64,),
        f"{block}.layernorm_after": (64,),
        f"{block}.attention.output.dense": (64, 64),
        f"{block}.intermediate.dense": (256, 64),
        f"{block}.output.dense": (64, 256),
        **{f"{block}.attention.attention.{role}": (64, 64) for role in ("query", "key", "value")},
        "classifier": (len(classes), 64),
    }
    shapes = {
        "vit.embeddings.cls_token": (1, 1, 64),
        "vit.embeddings.position_embeddings": (1, 5, 64),
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
    }
    sizes = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1, "patch_size": 4}
    return save(
        folder, {"model_type": "vit", **sizes, "id2label": dict(enumerate(classes))}, shapes
    )


def save_nfnet(folder):
    """All of timm's dm_nfnet_f0, with 5 classes."""
    shapes, inputs = {"head.fc.weight": (5, 3072), "head.fc.bias": (5,)}, 3

    def conv(name, outputs, inputs, size, is_standardised=True):
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = (outputs, inputs, size, size), (outputs,)
        if is_standardised:
            shapes[f"{name}.gain"] = (outputs, 1, 1, 1)

    for number, width in enumerate((16, 32, 64, 128), 1):
        conv(f"stem.conv{number}", width, inputs, 3)
        inputs = width
    for stage, (count, width) in enumerate(((1, 256), (2, 512), (6, 1536), (3, 1536))):
        conv(f"stages.{stage}.0.downsample.conv", width, inputs, 1)
        for block in (f"stages.{stage}.{index}" for index in range(count)):
            conv(f"{block}.conv1", width // 2, inputs, 1)
            conv(f"{block}.conv2", width // 2, 128, 3)
            conv(f"{block}.conv2b", width // 2, 128, 3)
            conv(f"{block}.conv3", width, width // 2, 1)
            conv(f"{block}.attn_last.fc1", width // 2, width, 1, False)
            conv(f"{block}.attn_last.fc2", width, width // 2, 1, False)
            shapes[f"{block}.skipinit_gain"], inputs = (), width
    conv("final_conv", 3072, inputs, 1)
    return save(folder, {"architecture": "dm_nfnet_f0"}, shapes)
