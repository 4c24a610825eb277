"""SimMIM (Xie et al. 2022) on a Swin transformer: a mask token in, one linear layer out, an L1 loss."""

from pathlib import Path

import torch
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from embryoflow.components.pretrain.objectives.objective import (
    Objective,
    patchify,
    pick,
    require_whole_patches,
    unpatchify,
)
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders

SWIN = "swin_tiny_patch4_window7_224"


class SimMim(Objective):
    def __init__(self, settings: PretrainSettings, start: Path | None) -> None:
        # Stochastic depth would draw random numbers of its own.
        plain = settings.model_copy(update={"args": {"drop_path_rate": 0.0} | settings.args})
        architecture, encoder = encoders.load(plain, start)
        if not isinstance(encoder, SwinTransformer):
            raise EmbryoflowError(f'SimMIM needs a Swin V1, such as "{SWIN}"; "{settings.backbone}" is not one.')
        super().__init__(architecture)
        self.encoder = encoder
        self.cell = int(encoder.feature_info[-1]["reduction"])  # one masked square is one token of the last stage
        require_whole_patches(architecture.size, self.cell, settings.backbone)
        self.side = architecture.size // self.cell
        self.draws = self.side**2
        self.hidden = min(max(1, round(self.draws * settings.mask_ratio)), self.draws - 1)
        self.mask_token = nn.Parameter(0.02 * torch.randn(encoder.embed_dim))
        self.predict = nn.Linear(encoder.num_features, self.cell**2)

    def _predict(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the hidden places, and their grey levels."""
        hidden = draws.argsort(dim=1)[:, : self.hidden]
        mask = torch.zeros_like(draws).scatter(1, hidden, 1.0).view(-1, 1, self.side, self.side)
        tokens = self.encoder.patch_embed(self.colour(images))
        masked = F.interpolate(mask, tokens.shape[1:3])[:, 0, ..., None] > 0
        features = self.encoder.norm(self.encoder.layers(torch.where(masked, self.mask_token, tokens)))
        return hidden, self.predict(pick(features.flatten(1, 2), hidden)).float() / self.scale.mean() + 0.5

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        hidden, painted = self._predict(images, draws)
        return F.l1_loss(painted, pick(patchify(images, self.cell), hidden)) * self.scale.mean()

    def reconstruct(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        hidden, painted = self._predict(images, draws)
        patches, places = patchify(images, self.cell), hidden[..., None].expand_as(painted)
        return unpatchify(patches.scatter(1, places, 0.5)), unpatchify(patches.scatter(1, places, painted))


OBJECTIVE = SimMim
