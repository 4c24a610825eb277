"""Self-attention for sequences of at most 256 tokens, in Triton.

General kernels walk over long sequences in tiles of 128 and keep running sums. An image has 50 or 197 tokens, so
all of a head's keys fit in one tile: the softmax is exact at once, nothing is kept for the backward pass, and the
gradient is written straight into the packed layout that the projection needs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_TOKENS = 256
HEAD_WIDTHS = (16, 32, 64)


@triton.jit
def _probabilities(query: tl.tensor, key: tl.tensor, real: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    score = tl.dot(query, tl.trans(key)) * (1.4426950408889634 / WIDTH**0.5)
    score = tl.where(real[None, :], score, float("-inf"))
    weight = tl.exp2(score - tl.max(score, axis=1)[:, None])
    return weight * (1 / tl.sum(weight, axis=1))[:, None]


@triton.jit
def _attend(
    qkv: tl.tensor,
    mixed: tl.tensor,
    d_qkv: tl.tensor,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """One head of one image. Forward, `mixed` is written; backward, it holds the gradient that comes in."""
    image, head = tl.program_id(0).to(tl.int64) // HEADS, tl.program_id(0) % HEADS
    ALL: tl.constexpr = HEADS * WIDTH
    columns = head * WIDTH + tl.arange(0, WIDTH)[None, :]
    real = tl.arange(0, KEYS) < TOKENS
    keys_at = (image * TOKENS + tl.arange(0, KEYS))[:, None] * (3 * ALL) + ALL + columns
    key = tl.load(qkv + keys_at, real[:, None], 0.0)
    value = tl.load(qkv + keys_at + ALL, real[:, None], 0.0)
    d_key, d_value = tl.zeros((KEYS, WIDTH), tl.float32), tl.zeros((KEYS, WIDTH), tl.float32)
    for first in range(0, TOKENS, QUERIES):
        asking = (first + tl.arange(0, QUERIES) < TOKENS)[:, None]
        rows = (image * TOKENS + first + tl.arange(0, QUERIES))[:, None]
        query = tl.load(qkv + rows * (3 * ALL) + columns, asking, 0.0)
        weight = _probabilities(query, key, real, WIDTH)
        if BACKWARD:
            d_mixed = tl.load(mixed + rows * ALL + columns, asking, 0.0)
            d_value = tl.dot(tl.trans(weight.to(key.dtype)), d_mixed, d_value)
            d_weight = tl.dot(d_mixed, tl.trans(value))
            d_score = (weight * (d_weight - tl.sum(weight * d_weight, axis=1)[:, None])).to(key.dtype)
            d_key = tl.dot(tl.trans(d_score), query, d_key)
            tl.store(d_qkv + rows * (3 * ALL) + columns, tl.dot(d_score, key) * (1 / WIDTH**0.5), asking)
        else:
            tl.store(mixed + rows * ALL + columns, tl.dot(weight.to(key.dtype), value), asking)
    if BACKWARD:
        tl.store(d_qkv + keys_at, d_key * (1 / WIDTH**0.5), real[:, None])
        tl.store(d_qkv + keys_at + ALL, d_value, real[:, None])


TILING: dict[tuple[int, bool], tuple[int, int, int]] = {}


def _launch(qkv: Tensor, mixed: Tensor, d_qkv: Tensor | None, heads: int) -> None:
    images, tokens, width = mixed.shape
    keys, backward = max(16, triton.next_power_of_2(tokens)), d_qkv is not None
    queries, warps, stages = TILING.get((keys, backward), (min(keys, 64), 8 if backward and keys > 128 else 4, 2))
    _attend[(images * heads,)](
        qkv,
        mixed,
        d_qkv,
        tokens,
        heads,
        width // heads,
        keys,
        queries,
        backward,
        num_warps=warps,
        num_stages=stages,
    )


@torch.library.custom_op("embryoflow::attend", mutates_args=())
def attend(qkv: Tensor, heads: int) -> Tensor:
    """(batch, tokens, 3 * width) queries, keys and values, as timm packs them, to (batch, tokens, width)."""
    mixed = _empty_mixed(qkv, heads)
    _launch(qkv.contiguous(), mixed, None, heads)
    return mixed


@torch.library.custom_op("embryoflow::attend_backward", mutates_args=())
def _attend_backward(qkv: Tensor, d_mixed: Tensor, heads: int) -> Tensor:
    d_qkv = qkv.new_empty(qkv.shape)
    _launch(qkv.contiguous(), d_mixed.contiguous(), d_qkv, heads)
    return d_qkv


def _empty_mixed(qkv: Tensor, heads: int) -> Tensor:
    return qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)


def _remember(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.heads = inputs[1]


attend.register_fake(_empty_mixed)
_attend_backward.register_fake(lambda qkv, d_mixed, heads: qkv.new_empty(qkv.shape))
attend.register_autograd(
    lambda ctx, d_mixed: (_attend_backward(*ctx.saved_tensors, d_mixed, ctx.heads), None), setup_context=_remember
)
