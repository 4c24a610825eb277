"""Building any timm network, from nothing or from a folder of weights, and writing one that timm can load."""

import json
import math
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
from safetensors.torch import load_file, save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchvision.models.video import S3D_Weights, s3d

from embryoflow.shared import huggingface
from embryoflow.shared.artifact import Record
from embryoflow.shared.errors import EmbryoflowError, some, suggest
from embryoflow.shared.weights import AGE, CONFIG, S3D, TENSORS, Weights

PLAIN_VIT = "vit_base_patch16_224"


class S3d(nn.Module):
    """torchvision's video network, in the shape of a timm one."""

    num_features = 1024

    def __init__(self, kinetics: bool = False) -> None:
        super().__init__()
        try:
            self.features = s3d(weights=S3D_Weights.KINETICS400_V1 if kinetics else None).features
        except OSError as error:
            raise EmbryoflowError(f"S3D's Kinetics weights could not be had from torchvision: {error}.") from error

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.features(clips)


class _Undrawn(TorchFunctionMode):
    """Drawing a large ViT's random weights takes longer than loading its real ones. What is not loaded stays NaN."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.init.kaiming_uniform_:
            return nn.init.constant_(kwargs["tensor"], math.nan)
        return function(*args, **(kwargs or {}))


class Architecture(Record):
    """Enough to build a network again, and to feed it."""

    name: str
    args: dict[str, Any]
    size: int
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    layer_norm_eps: float | None = None

    def build(self, folder: Path | None = None, blank: bool = False) -> Any:
        """The network without its classifier: from a timm folder, at random, or `blank` for weights to come."""
        if self.name in (AGE, S3D):
            return S3d() if self.name == S3D else nn.Identity()
        name = f"local-dir:{folder}" if folder else self.name
        undrawn = (folder or blank) and timm.models.is_model_in_modules(self.name, ["vision_transformer"])
        args: dict[str, Any] = self.args | ({"weight_init": "skip"} if undrawn else {})
        with _Undrawn() if undrawn else nullcontext():
            network = timm.create_model(name, pretrained=bool(folder), num_classes=0, **args)
        for parameter in network.parameters() if undrawn and blank else ():
            nn.init.zeros_(parameter)
        set_layer_norm_eps(network, self.layer_norm_eps)
        return network

    def save(self, state: Mapping[str, Tensor], folder: Path) -> None:
        feeding = {"input_size": [3, self.size, self.size], "mean": self.mean, "std": self.std, "num_classes": 0}
        config = {"architecture": self.name, "num_classes": 0, "model_args": self.args, "pretrained_cfg": feeding}
        save_folder(config | {"layer_norm_eps": self.layer_norm_eps}, state, folder)


def save_folder(config: Mapping[str, Any], state: Mapping[str, Tensor], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(config, indent=2))
    save_file({name: value.cpu().contiguous() for name, value in state.items()}, folder / TENSORS, {"format": "pt"})


def read_config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / CONFIG).read_text())


def set_layer_norm_eps(network: nn.Module, eps: float | None) -> None:
    for module in network.modules():
        if eps and isinstance(module, nn.LayerNorm):
            module.eps = eps


def below(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def load_whole(network: nn.Module, state: Mapping[str, Tensor], source: Path) -> None:
    try:
        missing, unexpected = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise EmbryoflowError(f"The weights in {source} do not fit their {CONFIG}: {error}") from error
    if missing or unexpected:
        raise EmbryoflowError(
            f"The weights in {source} load only in part. "
            f"Missing: {some(missing) or 'none'}. Not known: {some(unexpected) or 'none'}."
        )


def describe(weights: Weights, folder: Path | None) -> Architecture:
    config: dict[str, Any] = read_config(folder) if folder else {"architecture": weights.backbone.partition(".")[0]}
    eps = config.get("layer_norm_eps")
    if config.get("model_type") in huggingface.MODEL_TYPES:
        size = weights.size or config["image_size"]
        args = huggingface.timm_arguments(config) | {"img_size": size}
        return Architecture(name=PLAIN_VIT, args=args, size=size, layer_norm_eps=eps)
    name = config.get("architecture")
    if name is None:
        raise EmbryoflowError(f"{weights.backbone} is not in timm's format, nor a ViTMAE or DINOv2 checkpoint.")
    if not timm.is_model(name) or (known := timm.get_pretrained_cfg(name)) is None:
        raise EmbryoflowError(f'timm has no network "{name}". {suggest(name, timm.list_models())}')
    usual = known.to_dict()
    feeding = usual | config.get("pretrained_cfg", {})
    size = weights.size or feeding["input_size"][-1]
    args = config.get("model_args", {}) | weights.args | ({"img_size": size} if usual["fixed_input_size"] else {})
    return Architecture(name=name, args=args, size=size, mean=feeding["mean"], std=feeding["std"], layer_norm_eps=eps)


def load(weights: Weights, folder: Path | None) -> tuple[Architecture, Any]:
    if weights.backbone == AGE:
        return Architecture(name=AGE, args={}, size=1), nn.Identity()
    if weights.backbone == S3D:
        feeding = S3D_Weights.KINETICS400_V1.transforms()
        video = Architecture(name=S3D, args={}, size=weights.size or 224, mean=feeding.mean, std=feeding.std)
        return video, S3d(weights.pretrained)
    architecture = describe(weights, folder)
    if folder is None or "architecture" in read_config(folder):
        try:
            return architecture, architecture.build(folder)
        except (RuntimeError, TypeError) as error:
            raise EmbryoflowError(f'"{weights.backbone}" cannot be built as asked: {error}') from error
    network = architecture.build(blank=True)
    state = below("encoder.", huggingface.from_huggingface(load_file(folder / TENSORS)))
    if "pos_embed" in state:
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], list(network.patch_embed.grid_size))
    load_whole(network, state, folder)
    return architecture, network
