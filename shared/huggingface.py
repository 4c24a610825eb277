"""Hugging Face's ViTMAE and DINOv2 checkpoints under timm's names, and back."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

State = dict[str, Tensor]

# Hugging Face's fragment of a name, and ours. Applied in order, and in reverse order on the way out.
_BLOCK = [
    (".attention.output.dense.", ".attn.proj."),
    (".attention.attention.", ".attn."),
    (".intermediate.dense.", ".mlp.fc1."),
    (".output.dense.", ".mlp.fc2."),
    (".layernorm_before.", ".norm1."),
    (".layernorm_after.", ".norm2."),
]
_ENCODER = [
    ("vit.encoder.layer.", "encoder.blocks."),
    ("vit.embeddings.cls_token", "encoder.cls_token"),
    ("vit.embeddings.position_embeddings", "encoder.pos_embed"),
    ("vit.embeddings.patch_embeddings.projection.", "encoder.patch_embed.proj."),
    ("vit.layernorm.", "encoder.norm."),
]
_DECODER = [
    ("decoder.decoder_layers.", "decoder.blocks."),
    ("decoder.decoder_embed.", "decoder.embed."),
    ("decoder.decoder_pos_embed", "decoder.pos_embed"),
    ("decoder.decoder_norm.", "decoder.norm."),
    ("decoder.decoder_pred.", "decoder.predict."),
]
_LAYER_SCALE = [(".layer_scale1.lambda1", ".ls1.gamma"), (".layer_scale2.lambda1", ".ls2.gamma")]
_RENAMES = _BLOCK + _ENCODER + _DECODER + _LAYER_SCALE
_PROJECTIONS = ("query", "key", "value")

MODEL_TYPES = ("vit_mae", "dinov2")


def from_huggingface(state: Mapping[str, Tensor]) -> State:
    """Names come out as `encoder.` plus timm's, and `decoder.` plus ours."""
    renamed = {}
    for name, value in state.items():
        name = name if name.startswith(("vit.", "decoder.")) else f"vit.{name}"  # saved without a decoder
        name = name.replace("decoder_encoder.layer.", "decoder_layers.")  # as transformers 5 saves it
        for theirs, ours in _RENAMES:
            name = name.replace(theirs, ours)
        renamed[name] = value
    renamed.pop("vit.embeddings.mask_token", None)  # DINOv2 uses it in pretraining alone
    for name in [name for name in renamed if ".attn.query." in name]:
        parts = [name.replace("query", projection) for projection in _PROJECTIONS]
        if all(part in renamed for part in parts):
            renamed[name.replace("query", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def to_huggingface(state: Mapping[str, Tensor]) -> State:
    renamed = {}
    for name, value in state.items():
        for theirs, ours in reversed(_RENAMES):
            name = name.replace(ours, theirs)
        name = name.replace(".attention.attention.proj.", ".attention.output.dense.")
        if ".qkv." in name:
            for projection, part in zip(_PROJECTIONS, value.chunk(3), strict=True):
                renamed[name.replace("qkv", projection)] = part.clone()
        else:
            renamed[name] = value
    return renamed


def timm_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """What turns timm's plain ViT into this checkpoint's encoder."""
    width = config["hidden_size"]
    arguments = {
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config.get("mlp_ratio") or config["intermediate_size"] / width,
    }
    return arguments | ({"init_values": 1.0} if config["model_type"] == "dinov2" else {})
