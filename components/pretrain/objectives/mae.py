"""The masked autoencoder (He et al. 2022), in and out of Hugging Face's ViTMAE format."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.pretrain.objectives import vit
from embryoflow.components.pretrain.objectives.objective import Objective, patchify, pick, unpatchify
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import encoders, huggingface

EPSILON = 1e-6
INHERITED = {"hidden_act", "qkv_bias", "image_mean", "image_std"}  # from the start's config.json to the result's


def _fresh_config(settings: PretrainSettings) -> huggingface.Config:
    """Describes the decoder and the pixels of an MAE that starts from nothing."""
    return huggingface.Config(
        decoder_hidden_size=settings.decoder_width,
        decoder_num_hidden_layers=settings.decoder_depth,
        decoder_num_attention_heads=settings.decoder_heads,
        decoder_intermediate_size=4 * settings.decoder_width,
        norm_pix_loss=True,
    )


class MaskedAutoencoder(Objective):
    def __init__(self, settings: PretrainSettings, start: Path | None) -> None:
        if start and encoders.read_config(start).get("model_type") != "vit_mae":
            raise EmbryoflowError(
                f'"{settings.backbone}" has no MAE decoder. Start from a ViTMAE checkpoint, such as '
                '"facebook/vit-mae-base", or set pretrained = false.'
            )
        config = encoders.read_huggingface_config(start) if start else _fresh_config(settings)
        statistics = {"mean": config.image_mean, "std": config.image_std}
        super().__init__(encoders.describe(settings, start).model_copy(update=statistics))
        self.encoder = self.architecture.build(blank=bool(start))
        vit.require_plain_vit(self.encoder, settings.backbone)
        if not hasattr(self.encoder.norm, "eps"):
            raise EmbryoflowError(
                f'"{settings.backbone}" has no layer norm before its pooling, as MAE needs. Use "vit_base_patch16_224".'
            )
        self.encoder.pos_embed.requires_grad_(False)
        self.patch, grid = self.encoder.patch_embed.patch_size[0], self.encoder.patch_embed.grid_size
        self.draws = grid[0] * grid[1]
        self.mask_ratio, self.visible = settings.mask_ratio, max(1, int(self.draws * (1 - settings.mask_ratio)))
        self.normalize_pixels = config.norm_pix_loss if settings.normalize_pixels is None else settings.normalize_pixels
        self.decoder = vit.Decoder(
            self.encoder,
            3 * self.patch**2,
            config.decoder_hidden_size,
            config.decoder_num_hidden_layers,
            config.decoder_num_attention_heads,
            mlp_ratio=huggingface.mlp_ratio(config.decoder_intermediate_size, config.decoder_hidden_size),
            **config.block_arguments(),
        )
        self.inherited = config.model_dump(include=INHERITED, exclude_defaults=True)
        encoders.set_layer_norm_eps(self, self.encoder.norm.eps)
        if start:
            encoders.load_whole(self, encoders.read_huggingface_state(start, grid), start)
        else:
            vit.xavier(self)
            positions = vit.sine_positions(grid[0], self.encoder.embed_dim, self.encoder.num_prefix_tokens)
            self.encoder.pos_embed.copy_(positions)

    def _predict(self, patches: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the hidden places, and (batch, hidden, patch * patch * 3) pixels for them."""
        order = draws.argsort(dim=1)
        seen, hidden = order[:, : self.visible], order[:, self.visible :]
        encoded = vit.encode(self.encoder, pick(patches, seen), seen, self.scale, self.shift)
        return hidden, self.decoder(encoded, seen, hidden)

    def _pixels(self, patches: Tensor) -> Tensor:
        """Puts grey patches in the normalised colours of a prediction."""
        scale, shift = (values.repeat(self.patch**2) for values in (self.scale, self.shift))
        return torch.stack([patches - 0.5] * 3, dim=-1).flatten(2).mul_(scale).add_(shift)

    def pixel_loss(self, predicted: Tensor, patches: Tensor) -> Tensor:
        target = self._pixels(patches)
        if self.normalize_pixels:  # MAE divides by the sample deviation, and layer_norm by the population's
            bessel = 1 - 1 / target.shape[-1]
            target = F.layer_norm(target, target.shape[-1:], eps=EPSILON * bessel).mul_(bessel**0.5)
        return F.mse_loss(predicted.float(), target)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        patches = patchify(images, self.patch)
        hidden, predicted = self._predict(patches, draws)
        return self.pixel_loss(predicted, pick(patches, hidden))

    def reconstruct(self, images: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        patches = patchify(images, self.patch)
        hidden, predicted = self._predict(patches, draws)
        if self.normalize_pixels:  # the network is not asked for a patch's mean and deviation
            variance, mean = torch.var_mean(self._pixels(pick(patches, hidden)), dim=-1, keepdim=True)
            predicted = predicted * (variance + EPSILON).sqrt() + mean
        painted = ((predicted.unflatten(-1, (-1, 3)) - self.shift) / self.scale).mean(-1) + 0.5
        places = hidden[..., None].expand_as(painted)
        return unpatchify(patches.scatter(1, places, 0.5)), unpatchify(patches.scatter(1, places, painted))

    def save(self, folder: Path) -> None:
        super().save(folder)
        config = {
            "model_type": "vit_mae",
            "architectures": ["ViTMAEForPreTraining"],
            "image_size": self.architecture.size,
            "patch_size": self.patch,
            "layer_norm_eps": self.encoder.norm.eps,
            "mask_ratio": self.mask_ratio,
            "norm_pix_loss": self.normalize_pixels,
            **self.inherited,
        }
        for prefix, blocks in (("", self.encoder.blocks), ("decoder_", self.decoder.blocks)):
            config[f"{prefix}hidden_size"] = blocks[0].mlp.fc1.in_features
            config[f"{prefix}intermediate_size"] = blocks[0].mlp.fc1.out_features
            config[f"{prefix}num_attention_heads"] = blocks[0].attn.num_heads
            config[f"{prefix}num_hidden_layers"] = len(blocks)
        encoders.save_folder(config, huggingface.to_huggingface(self.state_dict()), folder / "huggingface")


OBJECTIVE = MaskedAutoencoder
