"""Running a ViT on some of an image's patches, and predicting the others from them."""

from typing import Any

import torch
from timm.layers import PatchEmbed, get_act_layer
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.components.pretrain.objectives.objective import require_whole_patches
from embryoflow.shared.errors import EmbryoflowError


def require_plain_vit(encoder: Any, name: str) -> None:
    plain = type(encoder) is VisionTransformer and encoder.pos_embed is not None and encoder.reg_token is None
    plain = plain and isinstance(encoder.patch_embed, PatchEmbed)
    if not plain or encoder.no_embed_class or not isinstance(encoder.norm_pre, nn.Identity):
        raise EmbryoflowError(f'This objective needs a plain ViT, such as "vit_base_patch16_224"; "{name}" is not.')
    require_whole_patches(encoder.patch_embed.img_size[0], encoder.patch_embed.patch_size[0], name)


def sine_positions(side: int, width: int, prefix: int) -> Tensor:
    """Returns MAE's position table, (1, prefix + side * side, width): columns in one half, rows in the other."""
    frequency = 1e-4 ** (torch.arange(width // 4) / (width // 4))
    places = torch.arange(side * side)
    angles = [coordinate[:, None] * frequency for coordinate in (places % side, places // side)]
    table = torch.cat([wave(angle) for angle in angles for wave in (torch.sin, torch.cos)], dim=1)
    return F.pad(table, (0, 0, prefix, 0))[None]


def encode(vit: Any, patches: Tensor, places: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Returns tokens for grey patches at the given places, after the class token if there is one.

    The three colour channels are affine in the grey level, so they fold into the projection.
    """
    projection, prefix = vit.patch_embed.proj, vit.num_prefix_tokens
    weight = projection.weight.flatten(2)
    grey_weight = (weight * scale[:, None]).sum(dim=1)
    bias = projection.bias + (weight * shift[:, None]).sum(dim=(1, 2))
    tokens = F.linear(patches - 0.5, grey_weight, bias)
    tokens = tokens + F.embedding(places + prefix, vit.pos_embed[0]).to(tokens.dtype)
    if prefix:
        first = (vit.cls_token + vit.pos_embed[:, :1]).to(tokens.dtype)
        tokens = torch.cat([first.expand(len(tokens), -1, -1), tokens], dim=1)
    return vit.norm(vit.blocks(tokens))


class Decoder(nn.Module):
    """MAE's decoder, and I-JEPA's predictor. Tokens stay in the order given; each carries its own position."""

    def __init__(self, encoder: Any, outputs: int, width: int, depth: int, heads: int, **block_arguments: Any) -> None:
        super().__init__()
        if width % 4 or width % heads:
            raise EmbryoflowError(f"decoder_width ({width}) must be a multiple of 4 and of decoder_heads ({heads}).")
        self.prefix = encoder.num_prefix_tokens
        self.embed = nn.Linear(encoder.embed_dim, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        positions = sine_positions(encoder.patch_embed.grid_size[0], width, self.prefix)
        self.pos_embed = nn.Parameter(positions, requires_grad=False)
        arguments: dict[str, Any] = {"qkv_bias": True} | block_arguments
        arguments["act_layer"] = get_act_layer(arguments.get("act_layer", nn.GELU))
        self.blocks: Any = nn.Sequential(*(Block(width, heads, **arguments) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.predict = nn.Linear(width, outputs)

    def forward(self, encoded: Tensor, seen: Tensor, hidden: Tensor) -> Tensor:
        """Makes a prediction for each hidden place, from the tokens encoded at the seen ones."""
        tokens = self.embed(encoded)
        blanks = self.mask_token.to(tokens.dtype).expand(*hidden.shape, -1)
        places = F.pad(torch.cat([seen, hidden], dim=1) + self.prefix, (self.prefix, 0))
        tokens = torch.cat([tokens, blanks], dim=1) + F.embedding(places, self.pos_embed[0].to(tokens.dtype))
        return self.predict(self.norm(self.blocks(tokens)[:, -hidden.shape[1] :]))


def xavier(network: nn.Module) -> None:
    """Initialises the weights as MAE does."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d) and module.bias is not None:
            nn.init.xavier_uniform_(module.weight.view(len(module.weight), -1))
            nn.init.zeros_(module.bias)
