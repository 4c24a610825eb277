"""The masked autoencoder (He et al. 2022), in and out of Hugging Face's ViTMAE format."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import Tensor
from torch.nn import functional as F

from embryoflow.components.pretrain import transformer
from embryoflow.components.pretrain.objective import Objective, patchify, pick, unpatchify
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.shared import encoders, huggingface
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.weights import TENSORS

EPSILON = 1e-6


class MaskedAutoencoder(Objective):
    def __init__(self, settings: PretrainSettings, start: Path | None) -> None:
        config = encoders.read_config(start) if start else {}
        if start and config.get("model_type") != "vit_mae":
            raise EmbryoflowError(
                f'"{settings.backbone}" has no MAE decoder. Start from a ViTMAE checkpoint, such as '
                '"facebook/vit-mae-base", or set pretrained = false.'
            )
        statistics = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}  # the ViTMAE format assumes them
        super().__init__(encoders.describe(settings, start).model_copy(update=statistics))
        self.encoder = self.architecture.build(blank=bool(start))
        transformer.require_plain_vit(self.encoder, settings.backbone)
        self.encoder.pos_embed.requires_grad_(False)
        self.patch, grid = self.encoder.patch_embed.patch_size[0], self.encoder.patch_embed.grid_size
        self.draws = grid[0] * grid[1]
        self.mask_ratio, self.visible = settings.mask_ratio, max(1, int(self.draws * (1 - settings.mask_ratio)))
        asked = settings.normalize_pixels
        self.normalize_pixels = config.get("norm_pix_loss", not start) if asked is None else asked
        width = config.get("decoder_hidden_size", settings.decoder_width)
        self.decoder = transformer.Decoder(
            self.encoder,
            3 * self.patch**2,
            width,
            config.get("decoder_num_hidden_layers", settings.decoder_depth),
            config.get("decoder_num_attention_heads", settings.decoder_heads),
            config.get("decoder_intermediate_size", 4 * width) / width,
        )
        encoders.set_layer_norm_eps(self, self.encoder.norm.eps)
        if start:
            state = huggingface.from_huggingface(load_file(start / TENSORS))
            for name in state.keys() & {"encoder.pos_embed", "decoder.pos_embed"}:
                state[name] = resample_abs_pos_embed(state[name], list(grid))
            encoders.load_whole(self, state, start)
        else:
            transformer.xavier(self)
            positions = transformer.sine_positions(grid[0], self.encoder.embed_dim, self.encoder.num_prefix_tokens)
            self.encoder.pos_embed.copy_(positions)

    def _predict(self, patches: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden places, and (batch, hidden, patch * patch * 3) pixels for them."""
        order = draws.argsort(dim=1)
        seen, hidden = order[:, : self.visible], order[:, self.visible :]
        encoded = transformer.encode(self.encoder, pick(patches, seen), seen, self.scale, self.shift)
        return hidden, self.decoder(encoded, seen, hidden)

    def _pixels(self, patches: Tensor) -> Tensor:
        """Grey patches in the normalised colours of a prediction."""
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
        }
        for prefix, blocks in (("", self.encoder.blocks), ("decoder_", self.decoder.blocks)):
            config[f"{prefix}hidden_size"] = blocks[0].mlp.fc1.in_features
            config[f"{prefix}intermediate_size"] = blocks[0].mlp.fc1.out_features
            config[f"{prefix}num_attention_heads"] = blocks[0].attn.num_heads
            config[f"{prefix}num_hidden_layers"] = len(blocks)
        encoders.save_folder(config, huggingface.to_huggingface(self.state_dict()), folder / "huggingface")
