"""Building any timm network, from nothing or from a folder of weights, and writing one that timm can load."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.errors import EmbryoflowError, some, suggest
from embryoflow.shared.models import huggingface
from embryoflow.shared.models.video.movinet import MoViNet
from embryoflow.shared.models.video.s3d import S3d
from embryoflow.shared.models.weights import AGE, CONFIG, CONVERT_MOVINET, MOVINET, S3D, TENSORS, Weights
from embryoflow.shared.storage.artifact import Record

PREPROCESSOR = "preprocessor_config.json"
VIDEO_NETWORKS: dict[str, type[S3d | MoViNet]] = {S3D: S3d, MOVINET: MoViNet}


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
        """Builds the network without its classifier: from a timm folder, at random, or `blank` for weights to come."""
        if self.name == AGE:
            return nn.Identity()
        if self.name in VIDEO_NETWORKS:
            return _avoid_faulty_cpu_kernels(VIDEO_NETWORKS[self.name]())
        name = f"local-dir:{folder}" if folder else self.name
        undrawn = (folder or blank) and timm.models.is_model_in_modules(self.name, ["vision_transformer"])
        args: dict[str, Any] = self.args | ({"weight_init": "skip"} if undrawn else {})
        with _Undrawn() if undrawn else nullcontext():
            network = timm.create_model(name, pretrained=bool(folder), num_classes=0, **args)
        for parameter in network.parameters() if undrawn and blank else ():
            nn.init.zeros_(parameter)
        set_layer_norm_eps(network, self.layer_norm_eps)
        return _avoid_faulty_cpu_kernels(network)

    def save(self, state: Mapping[str, Tensor], folder: Path) -> None:
        feeding = {"input_size": [3, self.size, self.size], "mean": self.mean, "std": self.std, "num_classes": 0}
        config = {"architecture": self.name, "num_classes": 0, "model_args": self.args, "pretrained_cfg": feeding}
        save_folder(config | {"layer_norm_eps": self.layer_norm_eps}, state, folder)


def _subsample(stride: Sequence[int], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


class _Float32Conv3d(nn.Conv3d):
    """Learns in float32 on a CPU. Inference is left as it is."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and torch.is_grad_enabled()):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float())


def _avoid_faulty_cpu_kernels(network: Any) -> Any:
    """Rewrites the two kinds of convolution whose backward pass torch gets wrong on a CPU.

    A strided 1x1 convolution of under 16 channels (RepVGG, FastViT) corrupts memory in the channels-last format, so
    its input is subsampled first. A 3D convolution (S3D, lambda layers) can get NaN gradients in bfloat16.
    """
    for layer in network.modules():
        if type(layer) is nn.Conv3d:
            layer.__class__ = _Float32Conv3d
        strided = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.stride != (1, 1)
        if strided and layer.in_channels < 16 and layer.padding == (0, 0):
            layer.register_forward_pre_hook(partial(_subsample, layer.stride))
            layer.stride = (1, 1)
    return network


def save_folder(config: Mapping[str, Any], state: Mapping[str, Tensor], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(config, indent=2))
    save_file({name: value.cpu().contiguous() for name, value in state.items()}, folder / TENSORS, {"format": "pt"})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise EmbryoflowError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise EmbryoflowError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from error
    if not isinstance(content, dict):
        raise EmbryoflowError(f"{path} is damaged: it holds no keys. Copy or download it again.")
    return content


def read_metadata(path: Path) -> dict[str, str]:
    """Reads a safetensors file's header, which also tells whether the file is whole."""
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except FileNotFoundError as error:
        raise EmbryoflowError(f"{path} is missing. Copy or download it again.") from error
    except (SafetensorError, OSError) as error:
        raise EmbryoflowError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Maps a safetensors file, or names it if it is damaged."""
    read_metadata(path)
    return load_file(path)


def read_config(folder: Path) -> dict[str, Any]:
    """Reads the config.json of starting weights, and refuses them if either of their files is damaged."""
    config = _read_json(folder / CONFIG)
    read_metadata(folder / TENSORS)
    return config


def read_huggingface_config(folder: Path) -> huggingface.Config:
    """Reads a ViTMAE's or a DINOv2's config.json.

    Only that file travels with the weights and enters a step's key, so a preprocessor's statistics must agree with it.
    """
    config = huggingface.parse_config(read_config(folder), folder / CONFIG)
    stated = _read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).exists() else {}
    if stated.get("do_normalize") is False:
        stated |= {"image_mean": 0, "image_std": 1}
    for key, used in (("image_mean", config.image_mean), ("image_std", config.image_std)):
        wanted = np.broadcast_to(stated.get(key, used), 3)
        if not np.allclose(wanted, used, atol=1e-4):
            raise EmbryoflowError(
                f"{folder / PREPROCESSOR} asks for another {key} than {list(used)}. "
                f'Add "{key}": {wanted.tolist()} to {CONFIG}, which is the file that steps read.'
            )
    return config


def read_huggingface_state(folder: Path, grid: Sequence[int]) -> dict[str, Tensor]:
    """Reads a checkpoint under our names, with its position tables resized to a grid of patches."""
    place = torch.get_default_device()  # on the meta device, no weight is read
    state = huggingface.from_huggingface({name: it.to(place) for name, it in load_file(folder / TENSORS).items()})
    for name in state.keys() & {"encoder.pos_embed", "decoder.pos_embed"}:
        state[name] = resample_abs_pos_embed(state[name], list(grid))
    return state


def set_layer_norm_eps(network: nn.Module, eps: float | None) -> None:
    for module in network.modules():
        if eps and isinstance(module, nn.LayerNorm):
            module.eps = eps


def load_whole(network: nn.Module, state: Mapping[str, Tensor], source: Path) -> None:
    try:
        missing, unexpected = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        first = str(error).splitlines()[:2][-1].strip()
        raise EmbryoflowError(f"The weights in {source} do not fit their {CONFIG}: {first}") from error
    if missing or unexpected:
        raise EmbryoflowError(
            f"The weights in {source} load only in part. "
            f"Missing: {some(missing) or 'none'}. Not known: {some(unexpected) or 'none'}."
        )


def _describe_huggingface(weights: Weights, folder: Path) -> Architecture:
    config = read_huggingface_config(folder)
    (name, args), size = config.timm_network(), weights.size or config.image_size
    return Architecture(
        name=name,
        args=args | {"img_size": size},
        size=size,
        mean=config.image_mean,
        std=config.image_std,
        layer_norm_eps=config.layer_norm_eps,
    )


def describe(weights: Weights, folder: Path | None) -> Architecture:
    if not folder and "/" in weights.backbone:
        raise EmbryoflowError(
            f'`pretrained = false` needs the name of a timm network; "{weights.backbone}" is not one.'
        )
    config: dict[str, Any] = read_config(folder) if folder else {"architecture": weights.backbone.partition(".")[0]}
    if folder and config.get("model_type") in huggingface.MODEL_TYPES:
        return _describe_huggingface(weights, folder)
    name, eps = config.get("architecture"), config.get("layer_norm_eps")
    if not isinstance(name, str):
        where = Path(folder or "", CONFIG)
        raise EmbryoflowError(f"{where} is not in timm's format, nor a ViTMAE's or a DINOv2's.")
    if name in VIDEO_NETWORKS:
        raise EmbryoflowError(f'"{weights.backbone}" is a video network, and no encoder of single pictures.')
    if not timm.is_model(name):
        raise EmbryoflowError(f'timm has no network "{name}". {suggest(name, timm.list_models())}')
    current = timm.models.get_deprecated_models().get(name) or name
    known = timm.get_pretrained_cfg(current) or timm.models.PretrainedCfg()
    usual = known.to_dict()
    feeding = usual | config.get("pretrained_cfg", {})
    size = weights.size or feeding["input_size"][-1]
    args = config.get("model_args", {}) | weights.args | ({"img_size": size} if usual["fixed_input_size"] else {})
    return Architecture(name=name, args=args, size=size, mean=feeding["mean"], std=feeding["std"], layer_norm_eps=eps)


def _load_converted(network: Any, folder: Path) -> None:
    """Loads weights from TensorFlow, and refuses them unless they give its features for the clip saved with them."""
    state = read_tensors(folder / TENSORS)
    clip, expected = state.pop("example.clip", None), state.pop("example.features", None)
    load_whole(network, state, folder)
    if clip is None or expected is None:
        raise EmbryoflowError(f"{folder / TENSORS} has no example of TensorFlow's output. {CONVERT_MOVINET}")
    with torch.no_grad():
        found = network.eval().forward_features(clip).mean(dim=(0, 2, 3, 4))
    difference = float((found - expected).norm() / expected.norm())
    if not difference < 1e-3:
        raise EmbryoflowError(
            f"The weights in {folder} do not give the output that TensorFlow gave with them "
            f"(relative difference {difference:.2g}). {CONVERT_MOVINET}"
        )


def _load_video(name: str, weights: Weights, folder: Path | None) -> tuple[Architecture, Any]:
    usual = VIDEO_NETWORKS[name]
    architecture = Architecture(name=name, args={}, size=weights.size or usual.size, mean=usual.mean, std=usual.std)
    if weights.backbone == S3D and weights.pretrained:
        return architecture, _avoid_faulty_cpu_kernels(S3d(kinetics=True))
    network = architecture.build()
    if folder:
        _load_converted(network, folder)
    return architecture, network


def load(weights: Weights, folder: Path | None) -> tuple[Architecture, Any]:
    if weights.backbone == AGE:
        return Architecture(name=AGE, args={}, size=1), nn.Identity()
    name = read_config(folder).get("architecture") if folder else weights.backbone
    if isinstance(name, str) and name in VIDEO_NETWORKS:
        return _load_video(name, weights, folder)
    architecture = describe(weights, folder)
    if folder is None or read_config(folder).get("model_type") not in huggingface.MODEL_TYPES:
        try:
            return architecture, architecture.build(folder)
        except (RuntimeError, TypeError) as error:
            raise EmbryoflowError(f'"{weights.backbone}" cannot be built as asked: {error}') from error
    network = architecture.build(blank=True)
    load_whole(network, strip_prefix("encoder.", read_huggingface_state(folder, network.patch_embed.grid_size)), folder)
    return architecture, network
