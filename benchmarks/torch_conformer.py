"""Sonant's Conformer written plainly in PyTorch, with the same weights, from log-mels to logits."""

import jax
import numpy as np
import torch
from torch.nn import functional

from sonant.weights.tensors import weight_name


class Conformer(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.config, self.named = network.config, {}
        for path, leaf in jax.tree.leaves_with_path(network):
            name, values = weight_name(path), torch.tensor(np.asarray(leaf))
            if name.startswith("encoder.layers."):
                part = name.removeprefix("encoder.layers.")
                self.named |= {f"{n}.{part}": each.clone() for n, each in enumerate(values)}
            else:
                self.named[name] = values
        self.named = {name: torch.nn.Parameter(values) for name, values in self.named.items()}
        self.weights = torch.nn.ParameterList(self.named.values())

    def forward(self, mels, lengths):
        """Returns the logits and their lengths."""
        x = mels[:, None]
        for name in ("subsampling.first", "subsampling.second"):
            weight, bias = self._pair(name)
            weight = weight.view(3, 3, x.shape[1], -1).permute(3, 2, 0, 1)
            x, lengths = functional.conv2d(x, weight, bias, 2, 1).relu(), (lengths + 1) // 2
            valid = torch.arange(x.shape[2]) < lengths[:, None]
            x = x * valid[:, None, :, None]
        x = self._linear("subsampling.projection", x.permute(0, 2, 3, 1).flatten(2))
        branches = (self._feed_forward, self._attention, self._convolution, self._feed_forward)
        for layer in range(self.config.num_layers):
            for site, (branch, share) in enumerate(zip(branches, (0.5, 1, 1, 0.5), strict=True)):
                normal = self._norm(f"{layer}.branch_norms.{site}", x)
                update = branch(f"{layer}.branches.{site}", normal, valid)
                x = x.add(
                    functional.dropout(update, self.config.dropout, self.training), alpha=share
                )
            x = self._norm(f"{layer}.norm", x)
        return self._linear("head", x), lengths

    def _feed_forward(self, name, x, _):
        return self._linear(f"{name}.contract", functional.silu(self._linear(f"{name}.expand", x)))

    def _attention(self, name, x, valid):
        query, key, value = (
            self._linear(f"{name}.{part}", x)
            .unflatten(2, (self.config.num_heads, -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        half = query.shape[-1] // 2
        angles = torch.outer(torch.arange(x.shape[1]), 10_000 ** (-torch.arange(half) / half))
        cos, sin = angles.cos(), angles.sin()
        query, key = (
            torch.cat([first * cos - second * sin, first * sin + second * cos], -1)
            for first, second in (query.chunk(2, -1), key.chunk(2, -1))
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, valid[:, None, None])
        return self._linear(f"{name}.output", mixed.transpose(1, 2).flatten(2))

    def _convolution(self, name, x, valid):
        gated = functional.glu(self._linear(f"{name}.gate", x)) * valid[..., None]
        weight, bias = self._pair(f"{name}.depthwise")
        x = functional.conv1d(
            gated.mT, weight.permute(2, 1, 0), bias, padding="same", groups=len(bias)
        )
        return self._linear(f"{name}.output", functional.silu(self._norm(f"{name}.norm", x.mT)))

    def _linear(self, name, x):
        weight, bias = self._pair(name)
        return functional.linear(x, weight.T, bias)

    def _norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], *self._pair(name, "scale"))

    def _pair(self, name, first="weight"):
        return self.named[f"{name}.{first}"], self.named[f"{name}.bias"]
