"""I-JEPA (Assran et al. 2023): from one block of an image, predict a slow copy's tokens for four others."""

import copy
import math
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.pretrain.objectives import vit
from embryoflow.components.pretrain.objectives.objective import Objective, patchify, pick
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders

TARGETS = 4
TARGET_AREA = 0.175  # the middle of the paper's range; one size keeps every shape static
MOMENTUM = 0.996


def blocks(draws: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Returns context places (batch, count) and target places (batch, TARGETS, count). They never overlap."""
    x, y, aspect = draws.view(len(draws), TARGETS + 1, 3, 1).unbind(dim=2)
    stretch = torch.exp((math.log(0.75) + aspect * math.log(2)) / 2)
    places = torch.arange(side * side, device=draws.device)
    across = ((places % side + 0.5) / side - 0.2 - 0.6 * x).abs() * stretch
    down = ((places // side + 0.5) / side - 0.2 - 0.6 * y).abs() / stretch
    distance = torch.maximum(across, down) + 0.01 * (across + down)
    area = max(1, int(TARGET_AREA * side * side))
    targets = distance[:, :TARGETS].topk(area, largest=False).indices
    free = distance[:, TARGETS].scatter(1, targets.flatten(1), math.inf)
    return free.topk(side * side - TARGETS * area, largest=False).indices, targets


class Ijepa(Objective):
    draws = 3 * (TARGETS + 1)
    kept = "target."
    stops_early = False  # the target moves, so the losses of two epochs do not compare

    def __init__(self, settings: PretrainSettings, start: Path | None) -> None:
        architecture, encoder = encoders.load(settings, start)
        vit.require_plain_vit(encoder, settings.backbone)
        super().__init__(architecture)
        self.encoder = encoder
        self.patch, self.side = encoder.patch_embed.patch_size[0], encoder.patch_embed.grid_size[0]
        if self.side**2 <= TARGETS:
            raise EmbryoflowError(
                f"I-JEPA's targets would leave it no context. Use a size of {3 * self.patch} or more."
            )
        encoder.pos_embed.requires_grad_(False)
        encoder.fc_norm.requires_grad_(False)
        if not start:
            encoder.pos_embed.copy_(vit.sine_positions(self.side, encoder.embed_dim, encoder.num_prefix_tokens))
        self.target = copy.deepcopy(encoder).requires_grad_(False)
        self.predictor = vit.Decoder(
            encoder, encoder.embed_dim, settings.decoder_width, settings.decoder_depth, settings.decoder_heads
        )

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        patches = patchify(images, self.patch)
        seen, hidden = blocks(draws, self.side)
        with torch.no_grad():
            everywhere = torch.arange(self.side**2, device=images.device).expand(len(images), -1)
            tokens = vit.encode(self.target, patches, everywhere, self.scale, self.shift)
            tokens = tokens[:, -(self.side**2) :].float()
            wanted = pick(F.layer_norm(tokens, tokens.shape[-1:]), hidden.flatten(1))
        context = vit.encode(self.encoder, pick(patches, seen), seen, self.scale, self.shift)
        predicted = self.predictor(
            context.repeat_interleave(TARGETS, dim=0), seen.repeat_interleave(TARGETS, dim=0), hidden.flatten(0, 1)
        )
        return F.smooth_l1_loss(predicted.float().view_as(wanted), wanted)

    @torch.no_grad()
    def after_step(self, done: float) -> None:
        torch._foreach_lerp_([*self.target.parameters()], [*self.encoder.parameters()], (1 - MOMENTUM) * (1 - done))


OBJECTIVE = Ijepa
