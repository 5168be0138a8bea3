"""A small Llama-style decoder with a static KV cache, in the three forms that exports take."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VOCABULARY, WIDTH, HEADS, CACHE_HEADS, CAPACITY = 24, 16, 4, 2, 40
HEAD = WIDTH // HEADS


class Layer(nn.Module):
    """`form` is "aten", or the name of the custom operator that it attends with."""

    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.project = nn.Linear(WIDTH, (HEADS + 2 * CACHE_HEADS) * HEAD, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.narrow = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(1, CAPACITY, CACHE_HEADS, HEAD))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, positions: Tensor, start: int) -> Tensor:
        llama = torch.ops.llama
        if self.form == "sdpa_with_kv_cache":
            caches = self.keys, self.values
            return llama.sdpa_with_kv_cache(q, k, v, *caches, start, q.shape[1], None, 0.0, True)
        if self.form == "custom_sdpa":
            llama.update_cache(k, self.keys, start)
            llama.update_cache(v, self.values, start)
            return llama.custom_sdpa(q, self.keys, self.values, start, None, 0.0, True)
        self.keys[:, positions], self.values[:, positions] = k, v
        mask = torch.arange(CAPACITY) <= positions[:, None]
        heads = (t.transpose(1, 2) for t in (q, self.keys, self.values))
        return F.scaled_dot_product_attention(*heads, mask, enable_gqa=True).transpose(1, 2)

    def forward(self, x: Tensor, turns: Tensor, positions: Tensor, start: int) -> Tensor:
        heads = self.project(self.norms[0](x)).unflatten(-1, (-1, HEAD))
        turning, v = heads.split([HEADS + CACHE_HEADS, CACHE_HEADS], 2)
        low, high = turning.chunk(2, -1)
        cos, sin = turns[:, 0, None], turns[:, 1, None]
        turned = torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
        q, k = turned.split([HEADS, CACHE_HEADS], 2)
        q, k, v = (t.contiguous() for t in (q, k, v))
        x = x + self.merge(self.attend(q, k, v, positions, start).flatten(2))
        gate, up = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(F.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer(form) for _ in range(2))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        angles = torch.arange(CAPACITY)[:, None] * 100 ** -(torch.arange(0, HEAD, 2) / HEAD)
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()], 1))

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        count, start = tokens.shape[1], 0
        positions = position + torch.arange(count)
        if self.form == "aten":
            turns = self.turns[positions]
        else:
            start = position[0].item()
            torch._check(start >= 0)
            torch._check(start + count <= CAPACITY)
            turns = self.turns.narrow(0, start, count)
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, turns, positions, start)
        return self.head(x)


def steps(lengths: list[int]) -> list[tuple[Tensor, Tensor]]:
    return [
        (torch.randint(VOCABULARY, (1, length)), torch.tensor([sum(lengths[:step])]))
        for step, length in enumerate(lengths)
    ]
