"""Which weights and files a model name stands for."""

import fnmatch
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from lc_topksd.errors import ModelError

_LISTING_TIMEOUT_SECONDS = 30


class ModelListing(NamedTuple):
    """What the Hub tells of a model without a login, even of a gated one.

    Attributes:
        download_bytes: The size of the weight files that transformers loads.
    """

    download_bytes: int
    parameter_count: int | None
    is_gated: bool


def fetch_listing(name: str) -> ModelListing | None:
    """Return a Hub model's listing, or None if the Hub does not serve it."""
    from huggingface_hub import model_info
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # The client that it uses.

    try:
        info = model_info(name, files_metadata=True, timeout=_LISTING_TIMEOUT_SECONDS)
    except (OSError, ValueError, httpx.HTTPError):
        return None
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    weight_files = fnmatch.filter(sizes, "model*.safetensors") or fnmatch.filter(sizes, "pytorch_model*.bin")
    parameter_count = info.safetensors.total if info.safetensors else None
    return ModelListing(sum(sizes[file] for file in weight_files), parameter_count, bool(info.gated))


def model_revision(name: str) -> str:
    """Return a Hub model's commit, or a digest of a local folder's file sizes and times.

    Only the configuration is downloaded, so a gated or mistyped model fails before any weights are.
    """
    if Path(name).is_dir():
        files = sorted(path for path in Path(name).rglob("*") if path.is_file())
        listing = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()[:40]
    return hub_file(name, "config.json").parent.name


def optional_file(name: str, filename: str, revision: str) -> Path | None:
    """Return a file of a Hub model or of a local folder, or None if the model has no such file."""
    from huggingface_hub.errors import EntryNotFoundError

    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    try:
        return hub_file(name, filename, revision)
    except ModelError as error:
        if isinstance(error.__cause__, EntryNotFoundError):
            return None
        raise


def hub_tokenizer(name: str, revision: str) -> Any:
    """Return a Hub model's tokenizer, set to neither pad nor cut a text."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub_file(name, "tokenizer.json", revision)))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def hub_file(name: str, filename: str, revision: str | None = None) -> Path:
    """Return the local copy of a file on the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError

    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except GatedRepoError as error:
        raise ModelError(
            f"{name} is gated. Accept its licence at https://huggingface.co/{name}, then run `hf auth login`."
        ) from error
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot get the model {name!r}: it is no local folder, and the Hugging Face Hub did not serve "
            f"it. Check the name, your connection and your login. ({str(error).splitlines()[0]})"
        ) from error
