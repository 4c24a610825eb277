"""Finding starting weights, without importing torch."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.fingerprints import SEEN_FILE
from embryoflow.shared.settings import Settings

CONFIG, TENSORS, CARD = "config.json", "model.safetensors", "README.md"
DESCRIPTION, TRUNK = "model.json", "trunk.safetensors"  # of a finished model
AGE, S3D = "age", "s3d"  # networks that no hub holds
PRETRAINED_HERE = "pretrain."  # followed by the name of one of the recipe's pretrainings
PUBLISHERS = ("timm/", "facebook/")  # whose weights embryoflow did not train

View = Literal["frames", "planes", "clip"]  # frames one by one, three planes as colours, or a video at once


class Weights(Settings):
    """A network and where it starts from: a timm name, a Hugging Face repository, or a folder of either kind."""

    backbone: str
    pretrained: bool = True
    size: PositiveInt | None = None
    args: dict[str, int | float | tuple[int, ...]] = {}

    @property
    def from_outside(self) -> bool:
        return self.pretrained and self.backbone not in (AGE, S3D) and not self.backbone.startswith(PRETRAINED_HERE)


class Model(Weights):
    """A network as a task uses it. Its starting weights arrive as the step's input `encoder`."""

    view: View = "frames"
    turns: bool = False  # pooled features are the mean over the eight flips and quarter turns
    head: Literal["linear", "softmax", "medsam"] = "linear"


def find(name: str) -> Path:
    """Returns the folder that holds the weights, downloaded once if `name` is not a folder."""
    if Path(name).is_absolute():
        if not (Path(name) / TENSORS).is_file():
            raise EmbryoflowError(f"{name} has no {TENSORS}. Weights are read from safetensors files only.")
        return Path(name)
    repository = name if "/" in name else f"timm/{name}"
    trusted_authorities()
    try:
        return _download(repository)
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        remedy = f'Give a timm name with its tag, such as "resnet18.a1_in1k", or a folder with {CONFIG} and {TENSORS}.'
        if any("CERTIFICATE_VERIFY_FAILED" in str(cause) for cause in _causes(error)):
            remedy = "Its certificate is not trusted. Behind a proxy, set SSL_CERT_FILE to your own authority's."
        raise EmbryoflowError(
            f'The weights "{name}" could not be had from huggingface.co/{repository} ({type(error).__name__}). {remedy}'
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in (CONFIG, TENSORS):
        cached = try_to_load_from_cache(repository, file)
        path = cached if isinstance(cached, str) else hf_hub_download(repository, file)
    if path != cached:
        with suppress(OSError):  # a repository need not have a card
            hf_hub_download(repository, CARD)
    folder = Path(path).parent
    if not repository.startswith(PUBLISHERS) and try_to_load_from_cache(repository, SEEN_FILE) is None:
        try:
            hf_hub_download(repository, SEEN_FILE, revision=folder.name)
        except Exception as error:  # only the hub's own answer shows that the weights have seen no patient
            answers = [getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error)]
            if not {403, 404}.intersection(answers):
                raise
    return folder


def licence(folder: Path | None) -> str | None:
    """Returns the licence that the model card beside the weights states."""
    card = (folder / CARD).read_text("utf-8", "replace") if folder and (folder / CARD).exists() else ""
    stated = re.search(r"^license: *([\w.-]+)", card, re.MULTILINE)
    return stated[1] if stated else None
