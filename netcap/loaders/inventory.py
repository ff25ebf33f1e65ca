"""Lists the files of a model's folder, and tells by their names which are no part of it, or only copies of it."""

from __future__ import annotations

import os
import re
import stat
from fnmatch import translate
from pathlib import Path

from netcap.errors import NetcapError, reason_of
from netcap.limits import SizeLimit

# The size and the times of each file, by its path in a folder.
Versions = dict[str, tuple[int, ...]]

FOLDER_ENTRIES = SizeLimit(20_000, "files and folders or more", "Give a folder that holds only the model.")

# A trainer's earlier checkpoints and logs, and what programs leave behind.
IGNORED_FOLDERS = (
    *("checkpoint-*", "global_step*", "eval", "logs", "lightning_logs", "mlruns", "runs", "tensorboard", "wandb"),
    *(".*", "__pycache__", "__macosx"),
)
_DOCUMENTS = ("readme", "license", "licence", "notice", "copying", "changelog")
IGNORED_FILES = (
    *(".*", "thumbs.db", "desktop.ini", "netcap.toml", "pyproject.toml", "baselines.jsonl"),
    *(*_DOCUMENTS, *(f"{name}.txt" for name in _DOCUMENTS), "*.md", "*.rst", "*.pdf", "*.html", "*.ipynb", "*.cff"),
    *("*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.webp"),
    *("trainer_state.json", "training_args.bin", "rng_state*.pth", "random_states_*.pkl"),
    *("optimizer*.pt", "optimizer*.bin", "scheduler*.pt", "scheduler*.bin", "scaler.pt"),
    *("*.log", "trainer_log.jsonl", "*.tfevents*", "emissions.csv"),
    *("*_results.json", "*_results.csv", "eval_results*.txt", "results.json", "results.csv"),
    *("metrics.json", "metrics.csv"),
)
# Beside safetensors, these paths hold the same model once more.
OTHER_FORMATS = (
    *("*.onnx", "*.onnx.gz", "*.onnx_data*", "*.onnx.data", "*.ort", "*.engine", "*.gguf", "*.ot"),
    *("*.h5", "*.keras", "*.msgpack", "*.tflite", "*.mlmodel", "*.mlpackage/*.bin"),
    *("*model*.bin", "*model*.pt", "*model*.pth", "*consolidated*.pth", "*.ckpt"),
)


def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)), re.IGNORECASE)


_IGNORED_FOLDER, _IGNORED_FILE, _OTHER_FORMAT = map(_any_of, (IGNORED_FOLDERS, IGNORED_FILES, OTHER_FORMATS))


def is_ignored_file(name: str) -> bool:
    return bool(_IGNORED_FILE.match(name))


def has_other_format(path: str) -> bool:
    return bool(_OTHER_FORMAT.match(path))


def files_in(folder: Path) -> Versions:
    """Lists the files that belong to the model, in subfolders too. Links are followed."""
    files, seen = {}, 0
    pending = [("", {os.path.realpath(folder)})]
    while pending:
        prefix, parents = pending.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                seen += 1
                FOLDER_ENTRIES.check(seen, "the folder")
                name, is_file = prefix + entry.name, os.path.isfile(entry)
                if not is_file and _IGNORED_FOLDER.match(entry.name):
                    continue
                if os.path.isdir(entry):
                    if (place := os.path.realpath(entry)) in parents:
                        raise NetcapError(f"the link {name} leads in a circle", "Remove it.")
                    pending.append((f"{name}/", parents | {place}))
                elif not is_ignored_file(entry.name):
                    files[name] = version_of(folder, name)
    return files


def version_of(folder: Path, name: str) -> tuple[int, ...]:
    """What changes when a file is written. Refuses anything but a regular file, or a link to one."""
    try:
        status = (folder / name).stat()
    except OSError as error:
        what = f"the link {name} leads nowhere" if os.path.islink(folder / name) else f"{name} cannot be read"
        raise NetcapError(f"{what}: {reason_of(error)}", "Copy or download that file again, or remove it.") from None
    if not stat.S_ISREG(status.st_mode):
        raise NetcapError(f"{name} is no regular file", "Move it out of the model's folder.")
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
