"""Published weights that exist only as pickles, rewritten once as safetensors. No code in a pickle is run."""

from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from timm.models import save_for_hf


def convert_pickle(pickle: Path, tensors: Path) -> None:
    state = torch.load(pickle, map_location="cpu", weights_only=True)
    untied = {name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()}
    save_file(untied, tensors, {"format": "pt"})


def authors_url(name: str) -> str | None:
    """Returns the address of weights that timm lists and does not keep on the hub."""
    listed = timm.get_pretrained_cfg(name) if name in timm.list_pretrained() else None
    return str(listed.url) if listed and not listed.hf_hub_id else None


def convert_from_authors(name: str, folder: Path) -> str | None:
    """Writes a timm folder, and returns the weights' licence."""
    network = timm.create_model(name, pretrained=True)
    save_for_hf(network, str(folder), safe_serialization=True)
    return network.pretrained_cfg.get("license")  # type: ignore[union-attr, operator]
