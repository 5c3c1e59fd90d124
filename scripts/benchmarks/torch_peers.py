"""Opacus and non-private PyTorch, on ready-made tensors and with no weight standardisation."""

import itertools

import opacus
import protocol
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def activated_conv(inputs, outputs, size, stride):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    return nn.Sequential(nn.ReLU(), nn.GroupNorm(16, inputs), conv)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        first, second = (
            activated_conv(inputs, outputs, 3, stride),
            activated_conv(outputs, outputs, 3, 1),
        )
        self.branch = nn.Sequential(first, second)
        self.shortcut = (
            nn.Identity() if inputs == outputs else activated_conv(inputs, outputs, 1, stride)
        )

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


def network(workload):
    if not workload.depth:
        return nn.Sequential(
            *(nn.Conv2d(1, 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
            *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
            *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
        )
    layers, channels = [nn.Conv2d(3, 16, 3, 1, 1)], 16
    for group, index in itertools.product(range(3), range((workload.depth - 4) // 6)):
        outputs = 16 * workload.width * 2**group
        layers.append(Block(channels, outputs, 2 if group and not index else 1))
        channels = outputs
    pool = nn.ReLU(), nn.GroupNorm(16, channels), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *pool, nn.Linear(channels, 10))


def main():
    workload, variant = protocol.assignment()
    # Expanded weights fail with the channels last, which would keep the search from timing them.
    channels_last = variant["channels_last"] and variant.get("grad_sample_mode") != "ew"
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = network(workload).to(memory_format=layout)
    records = max(variant["views"] // workload.views, 1)
    count = records * workload.views
    images = torch.randn(count, *workload.image[::-1]).to(memory_format=layout)
    labels = torch.arange(count) % 10
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    facts, hooks = {}, variant.get("grad_sample_mode")
    if hooks:
        model = opacus.grad_sample.wrap_model(model, hooks, loss_reduction="sum")
        optimizer = opacus.optimizers.DPOptimizer(
            optimizer,
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            expected_batch_size=workload.batch_size,
        )
    else:
        with FlopCounterMode(display=False) as counter:
            model(images[:1]).sum().backward()
        facts["flops_per_view"] = counter.get_total_flops()
    model = torch.compile(model) if variant.get("compiled") else model
    narrowed = torch.autocast("cpu", torch.bfloat16, enabled=variant.get("bfloat16", False))
    steps = itertools.count(1)

    def work():
        with narrowed:
            loss = nn.functional.cross_entropy(model(images), labels, reduction="sum")
        loss.backward()
        completes_batch = next(steps) % max(workload.batch_size // records, 1) == 0
        if hooks:
            for weight in model.parameters() if workload.views > 1 else ():
                weight.grad_sample = weight.grad_sample.unflatten(0, (records, -1)).mean(1)
            optimizer.signal_skip_step(not completes_batch)
        if hooks or completes_batch:
            optimizer.step()
            optimizer.zero_grad()
        return count

    protocol.serve(work, **facts)


if __name__ == "__main__":
    main()
