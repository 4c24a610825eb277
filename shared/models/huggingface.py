"""Hugging Face's ViTMAE and DINOv2 checkpoints under timm's names, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from embryoflow.shared.errors import EmbryoflowError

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
_SWIGLU = [(".mlp.weights_in.", ".mlp.fc1."), (".mlp.weights_out.", ".mlp.fc2.")]
_RENAMES = _BLOCK + _ENCODER + _DECODER + _LAYER_SCALE
_PROJECTIONS = ("query", "key", "value")

MODEL_TYPES = ("vit_mae", "dinov2")
PLAIN_VIT, SWIGLU_VIT = "vit_base_patch16_224", "vit_giant_patch14_dinov2"

# Hugging Face's name of an activation, and timm's name of the same function.
ACTIVATIONS = {
    **{name: name for name in ("gelu", "quick_gelu", "relu", "relu6", "leaky_relu", "silu", "mish", "sigmoid", "tanh")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
    "hardswish": "hard_swish",
}


def _side(size: Any) -> Any:
    return size[0] if isinstance(size, list) and len(size) == 2 and size[0] == size[1] else size


Side = Annotated[PositiveInt, BeforeValidator(_side)]


class Config(BaseModel):
    """The keys of a config.json that change what the network computes, with the defaults of transformers' ViTMAE."""

    model_type: str = "vit_mae"
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: Literal[*ACTIVATIONS] = "gelu"  # type: ignore[valid-type]
    layer_norm_eps: PositiveFloat = 1e-12
    image_size: Side = 224
    patch_size: Side = 16
    num_channels: Literal[3] = 3
    qkv_bias: bool = True
    image_mean: Annotated[tuple[float, ...], Field(min_length=3, max_length=3)] = IMAGENET_DEFAULT_MEAN
    image_std: Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)] = IMAGENET_DEFAULT_STD
    decoder_hidden_size: PositiveInt = 512
    decoder_num_hidden_layers: PositiveInt = 8
    decoder_num_attention_heads: PositiveInt = 16
    decoder_intermediate_size: PositiveInt = 2048
    norm_pix_loss: bool = False

    def block_arguments(self) -> dict[str, Any]:
        """Returns the arguments in which every block differs from timm's usual one."""
        activation = {} if self.hidden_act == "gelu" else {"act_layer": ACTIVATIONS[self.hidden_act]}
        return activation | ({} if self.qkv_bias else {"qkv_bias": False})

    def timm_network(self) -> tuple[str, dict[str, Any]]:
        """Returns the name and the arguments with which timm builds this checkpoint's encoder."""
        return PLAIN_VIT, self.block_arguments() | {
            "patch_size": self.patch_size,
            "embed_dim": self.hidden_size,
            "depth": self.num_hidden_layers,
            "num_heads": self.num_attention_heads,
            "mlp_ratio": mlp_ratio(self.intermediate_size, self.hidden_size),
        }


class Dinov2Config(Config):
    layer_norm_eps: PositiveFloat = 1e-6
    patch_size: Side = 14
    mlp_ratio: PositiveFloat = 4
    use_swiglu_ffn: bool = False

    def timm_network(self) -> tuple[str, dict[str, Any]]:
        name, arguments = super().timm_network()
        arguments |= {"mlp_ratio": self.mlp_ratio, "init_values": 1.0}
        if not self.use_swiglu_ffn:
            return name, arguments
        gated = (int(int(self.hidden_size * self.mlp_ratio) * 2 / 3) + 7) // 8 * 8
        return SWIGLU_VIT, arguments | {"mlp_ratio": mlp_ratio(2 * gated, self.hidden_size), "act_layer": "silu"}


def mlp_ratio(hidden: int, width: int) -> float:
    """Returns a ratio from which timm, which rounds down, gets exactly `hidden` units."""
    return hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width


def parse_config(config: Mapping[str, Any], path: Path) -> Config:
    """Validates a config.json, and refuses what cannot be computed here as transformers computes it."""
    try:
        return (Dinov2Config if config["model_type"] == "dinov2" else Config).model_validate(config)
    except ValidationError as error:
        faults = {fault["loc"][0]: fault["msg"] for fault in error.errors()}
        raise EmbryoflowError(
            *(f"{path}: {key} = {config[str(key)]!r} is not supported. {why}." for key, why in faults.items())
        ) from error


def from_huggingface(state: Mapping[str, Tensor]) -> State:
    """Renames the weights to `encoder.` plus timm's names, and `decoder.` plus ours."""
    renamed = {}
    for name, value in state.items():
        name = name if name.startswith(("vit.", "decoder.")) else f"vit.{name}"  # saved without a decoder
        name = name.replace("decoder_encoder.layer.", "decoder_layers.")  # as transformers 5 saves it
        for theirs, ours in _RENAMES + _SWIGLU:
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
