"""Pretrained backbones in PyTorch: their features, and private fine-tuning with Opacus."""

import itertools

import opacus
import protocol
import torch
import transformers
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import nn

BATCH_SIZE, CLASSES = 32, 10


def features(model, size, images, channels_last, compiled):
    network = transformers.AutoModel.from_pretrained(model)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = network.eval().to(memory_format=layout)
    network = torch.compile(network) if compiled else network
    batch = torch.randn(images, 3, size, size).to(memory_format=layout)

    @torch.no_grad()
    def work():
        network(batch)
        return images

    return work


class LowRank(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.a = nn.Linear(base.in_features, rank, bias=False)
        self.b = nn.Linear(rank, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + self.b(self.a(x))


class Classifier(nn.Module):
    """Only layers that Opacus has its own rules for are trained, which favours it."""

    def __init__(self, model, rank):
        super().__init__()
        self.body = transformers.AutoModel.from_pretrained(model).requires_grad_(False)
        for parent in list(self.body.modules()):
            for name, layer in list(parent.named_children()):
                if rank and isinstance(layer, nn.Linear):
                    setattr(parent, name, LowRank(layer, rank))
                elif not rank and isinstance(layer, nn.Linear | nn.LayerNorm):
                    layer.requires_grad_(True)
        self.head = nn.Linear(self.body.config.hidden_size, CLASSES)

    def forward(self, images):
        return self.head(self.body(images).pooler_output)


def tuning(model, size, rank, images, ghost):
    network = Classifier(model, rank).train()
    optimizer = torch.optim.SGD([x for x in network.parameters() if x.requires_grad], 1e-4)
    privacy = {"noise_multiplier": 1.0, "max_grad_norm": 1.0, "expected_batch_size": BATCH_SIZE}
    criterion = nn.CrossEntropyLoss()
    if ghost:
        network = GradSampleModuleFastGradientClipping(network, max_grad_norm=1.0)
        optimizer = DPOptimizerFastGradientClipping(optimizer, **privacy)
        criterion = DPLossFastGradientClipping(network, optimizer, criterion)
    else:
        network, optimizer = opacus.GradSampleModule(network), DPOptimizer(optimizer, **privacy)
    batch, labels = torch.randn(images, 3, size, size), torch.arange(images) % CLASSES
    steps = itertools.count(1)

    def work():
        criterion(network(batch), labels).backward()
        optimizer.signal_skip_step(bool(next(steps) % (BATCH_SIZE // images)))
        optimizer.step()
        optimizer.zero_grad()
        return images

    return work


if __name__ == "__main__":
    protocol.serve_assigned({"features": features, "tuning": tuning})
