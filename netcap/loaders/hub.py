"""Fetches a model that is named hf://ORG/NAME or hf://ORG/NAME@REVISION into huggingface_hub's cache."""

from __future__ import annotations

import re
import textwrap
from fnmatch import fnmatchcase
from functools import partialmethod
from pathlib import Path

from netcap.errors import NetcapError
from netcap.loaders.inventory import IGNORED_FOLDERS, OTHER_FORMATS, Versions, files_in

_NAME = re.compile(r"hf://(?P<repository>[\w.-]+/[\w.-]+)/?(@(?P<revision>\S+))?")
_LEFT_OUT = ("optimizer*.pt", "optimizer*.bin", *(f"{folder}/*" for folder in IGNORED_FOLDERS))
_PYTORCH_NAMES = ("pytorch_model", "diffusion_pytorch_model", "adapter_model")
_REMEDIES = {
    "GatedRepoError": "Ask for access on its page, and log in with `hf auth login`.",
    "RepositoryNotFoundError": "Check the name. For a private model, log in with `hf auth login`.",
    "RevisionNotFoundError": "After the @, give a branch, a tag or a commit.",
}


def fetch(name: str) -> tuple[Path, Versions]:
    """The snapshot's folder, and those of its `files_in` that are the model, whatever other programs put there."""
    parts = _NAME.fullmatch(name)
    if not parts:
        raise NetcapError(
            "this is no name of a model on the hub",
            "Write hf://ORG/NAME or hf://ORG/NAME@REVISION. For one file, run `hf download`, and give its path.",
        )
    repository = parts["repository"]
    folder, names = _download(repository, parts["revision"], ["*"], [*OTHER_FORMATS, *_LEFT_OUT])
    # In a folder without safetensors, PyTorch's files are no copy.
    served = {name[: name.rfind("/") + 1] for name in names if name.endswith(".safetensors")}
    copies = [f"{prefix}{stem}*" for prefix in served for stem in _PYTORCH_NAMES]
    # JSON files are there already. They keep the library from warning that nothing matched.
    wanted = ["*.json", *(f"*{stem}*.bin" for stem in _PYTORCH_NAMES)]
    names |= _download(repository, folder.name, wanted, [*copies, *_LEFT_OUT])[1]
    if not any(name.endswith((".safetensors", ".bin", ".pt", ".pth")) for name in names):
        raise NetcapError(
            "the repository holds no safetensors file, and no pytorch_model.bin",
            f"For another format, run `hf download {repository} FILE`, and give the path that it prints.",
        )
    return folder, names


def _download(repository: str, revision: str | None, wanted: list[str], unwanted: list[str]) -> tuple[Path, Versions]:
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm
    except ImportError:
        raise NetcapError("an hf:// name needs huggingface_hub", "Run `pip install huggingface_hub`.") from None
    # Only a download that takes a while shows its progress.
    bar = type("Bar", (tqdm,), {"__init__": partialmethod(tqdm.__init__, delay=3, leave=False)})
    try:
        folder = Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=wanted, ignore_patterns=unwanted, tqdm_class=bar
            )
        )
    # Its errors are of many kinds, which depend on its library for HTTP.
    except Exception as error:
        cause = textwrap.shorten(re.sub(r"\(Request ID: [^)]*\)|(?s:For more information.*)", "", str(error)), 300)
        remedy = _REMEDIES.get(type(error).__name__, "Check the name, the revision, the network and the disk.")
        raise NetcapError(f"the download failed: {cause}", remedy) from None
    files = files_in(folder)
    return folder, {name: files[name] for name in files if _matches(name, wanted) and not _matches(name, unwanted)}


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
