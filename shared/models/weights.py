"""Finding starting weights, without importing torch."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Literal

from pydantic import BeforeValidator, PositiveInt

from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.patients.fingerprints import SEEN_FILE
from embryoflow.shared.settings import OneOrMore, Settings

CONFIG, TENSORS, CARD = "config.json", "model.safetensors", "README.md"
PICKLE = "pytorch_model.bin"  # what older repositories have in place of TENSORS
DESCRIPTION, TRUNK = "model.json", "trunk.safetensors"  # of a finished model
AGE, S3D, MOVINET = "age", "s3d", "movinet"  # networks that no hub holds
AUTO = "auto"  # the model that configures itself
CROP_SIDE = 224  # at which it gives a crop to an encoder that is named and no more
PRETRAINED_HERE = "pretrain."  # followed by the name of one of the recipe's pretrainings
PUBLISHERS = ("timm/", "facebook/")  # whose weights embryoflow did not train
CONVERT_MOVINET = (
    f"Convert TensorFlow's checkpoint movinet_a0_base with {Path(__file__).parent / 'video' / 'convert_movinet.py'}, "
    "whose first lines say how, and give the folder that it writes as `backbone`."
)

View = Literal["frames", "planes", "clip"]  # frames one by one, three planes as colours, or a video at once


class Weights(Settings):
    """A network and where it starts from: a timm name, a Hugging Face repository, or a folder of either kind."""

    backbone: str
    pretrained: bool = True
    size: PositiveInt | None = None
    args: dict[str, int | float | tuple[int, ...]] = {}

    @property
    def from_outside(self) -> bool:
        return (
            self.pretrained and self.backbone not in (AGE, S3D, AUTO) and not self.backbone.startswith(PRETRAINED_HERE)
        )


def _as_encoder(written: object) -> object:
    if not isinstance(written, str):
        return written
    return {"backbone": written} if written.startswith(PRETRAINED_HERE) else {"backbone": written, "size": CROP_SIDE}


class Model(Weights):
    """A network as a task uses it. Its starting weights arrive as the step's input `encoder`."""

    view: View = "frames"
    turns: bool = False  # pooled features are the mean over the eight flips and quarter turns
    head: Literal["linear", "softmax", "medsam"] = "linear"
    encoders: OneOrMore[Annotated[Weights, BeforeValidator(_as_encoder)]] | None = None  # of `auto`

    @property
    def starts(self) -> tuple[Weights, ...]:
        """The networks that it is made of."""
        return self.encoders or () if self.backbone == AUTO else (self,)


def find(name: str) -> Path:
    """Returns the folder that holds the weights, downloaded once if `name` is not a folder."""
    if name == MOVINET:
        raise EmbryoflowError(
            f'There is no folder "{MOVINET}" of converted weights beside the recipe. {CONVERT_MOVINET} '
            "`pretrained = false` starts from random weights."
        )
    if Path(name).is_absolute():
        if not (Path(name) / TENSORS).is_file():
            if (Path(name) / "checkpoint").is_file():
                raise EmbryoflowError(f"{name} is in TensorFlow's format, which is not read. {CONVERT_MOVINET}")
            raise EmbryoflowError(f"{name} has no {TENSORS}. Weights are read from safetensors files only.")
        return Path(name)
    repository = name if "/" in name else f"timm/{name}"
    trusted_authorities()
    if (converted := _converted(repository)).exists():
        return converted
    try:
        return _download(repository)
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        if "/" not in name and find_spec("timm") and _download_from_authors(name, converted):
            return converted
        remedy = f'Give a timm name with its tag, such as "resnet18.a1_in1k", or a folder with {CONFIG} and {TENSORS}.'
        if any("CERTIFICATE_VERIFY_FAILED" in str(cause) for cause in _causes(error)):
            remedy = "Its certificate is not trusted. Behind a proxy, set SSL_CERT_FILE to your own authority's."
        elif not find_spec("torch"):
            remedy = "Weights that are not safetensors need torch, which this image lacks. Use `embryoflow submit`."
        raise EmbryoflowError(
            f'The weights "{name}" could not be had from huggingface.co/{repository} ({type(error).__name__}). {remedy}'
        ) from error


def _converted(repository: str) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "embryoflow", repository.replace("/", "--"))


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (partial := Path(scratch, "weights")).mkdir()
        yield partial
        if not folder.exists():  # another process may have been quicker
            partial.rename(folder)


def _download_from_authors(name: str, folder: Path) -> bool:
    from embryoflow.shared.models import conversion

    if not (url := conversion.authors_url(name)):
        return False
    try:
        with _appearing_whole(folder) as partial:
            if stated := conversion.convert_from_authors(name, partial):
                (partial / CARD).write_text(f"license: {stated}\n")
    except (OSError, RuntimeError, UnpicklingError) as error:
        raise EmbryoflowError(f'The weights "{name}" could not be had from {url}: {error}') from error
    return True


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _is_absent(error: Exception) -> bool:
    """Tells whether the hub itself answered that there is no such file."""
    answers = {getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error)}
    return bool(answers & {403, 404})


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def download_if_there(file: str, revision: str | None = None) -> str | None:
        try:
            return hf_hub_download(repository, file, revision=revision)
        except Exception as error:
            if not _is_absent(error):
                raise
        return None

    if not isinstance(try_to_load_from_cache(repository, CONFIG), str):
        hf_hub_download(repository, CONFIG)
    if not isinstance(path := try_to_load_from_cache(repository, TENSORS), str):
        path = download_if_there(TENSORS) or hf_hub_download(repository, PICKLE)
        with suppress(OSError):  # a repository need not have a card
            hf_hub_download(repository, CARD)
    folder = Path(path).parent
    if not repository.startswith(PUBLISHERS) and try_to_load_from_cache(repository, SEEN_FILE) is None:
        download_if_there(SEEN_FILE, folder.name)  # only the hub's own answer shows that they have seen no patient
    if Path(path).name == TENSORS:
        return folder
    from embryoflow.shared.models.conversion import convert_pickle

    with _appearing_whole(_converted(repository)) as partial:
        for file in (CONFIG, CARD, SEEN_FILE):
            if (folder / file).exists():
                shutil.copyfile(folder / file, partial / file)
        convert_pickle(Path(path), partial / TENSORS)
    return _converted(repository)


def licence(folder: Path | None) -> str | None:
    """Returns the licence that the model card beside the weights states."""
    card = (folder / CARD).read_text("utf-8", "replace") if folder and (folder / CARD).exists() else ""
    stated = re.search(r"^license: *([\w.-]+)", card, re.MULTILINE)
    return stated[1] if stated else None
