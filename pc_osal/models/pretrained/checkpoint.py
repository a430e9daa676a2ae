"""The files of a pretrained model, at a fixed revision. This module does not import torch."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from pc_osal.errors import InputError, summarize_error
from pc_osal.runtime.extras import format_install_command
from pc_osal.storage.files import compute_file_digest, get_file_signature

DEFAULT_IMAGE_TEXT_MODEL = "google/siglip2-base-patch16-224"

_FILE_PATTERNS = ["*.json", "*.model", "*.txt", "model.safetensors", "model-*.safetensors"]
_COMMIT_PATTERN = re.compile("[0-9a-f]{40}")


def resolve_model_name(name: str | Path) -> str:
    """Return `name`, made absolute if it is a directory, because the working directory changes."""
    directory = Path(name).expanduser()
    return str(directory.absolute() if name and directory.is_dir() else name)


def require_pretrained_extra() -> None:
    if find_spec("transformers") is None:
        raise InputError(
            "Pretrained features require the package transformers, which is not installed. Run "
            f"`{format_install_command('pretrained')}`, or use a preset without a pretrained model."
        )


@dataclass(frozen=True)
class Checkpoint:
    """A model on Hugging Face or in a directory. A cached model is used without the network.

    Attributes:
        name: The name on Hugging Face, or an absolute directory.
        revision: A commit on Hugging Face. None selects the cached commit of the main branch or, if
            there is none, its latest commit. A directory is identified by its content instead.
    """

    name: str
    revision: str | None = None

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def key(self) -> str | None:
        """Identifies the weights in file names; None for an unpinned model that is not cached."""
        if self.is_local:
            return self.unpinned_key
        revision = self.find_revision()
        return revision and f"{self.unpinned_key}-{revision[:12]}"

    @property
    def unpinned_key(self) -> str:
        if self.is_local:
            directory = self._require_weights(Path(self.name))
            files = sorted([*directory.glob("*.safetensors"), *directory.glob("*config.json")])
            digests = (_get_digest(file, str(get_file_signature(file))) for file in files)
            return f"folder-{_compute_fingerprint(' '.join(digests))}"
        label = re.sub(r"[^\w.]+", "-", self.name)[-60:]
        return f"{label}-{_compute_fingerprint(self.name)}"

    def find_revision(self) -> str | None:
        """Return the commit without the network; None for a directory, or if it is unknown."""
        if self.is_local:
            return None
        if _COMMIT_PATTERN.fullmatch(self.revision or ""):
            return self.revision
        directory = self.find_directory()
        return directory.name if directory else None

    def pin_revision(self) -> Self:
        """Return a copy whose `revision` is a commit. It downloads a model that has none yet."""
        if self.is_local:
            return replace(self, revision=None)
        return replace(self, revision=self.find_revision() or self.fetch_directory().name)

    def find_directory(self) -> Path | None:
        """Return the directory of the model's files; None unless they are all on this machine."""
        if self.is_local:
            return Path(self.name)
        with suppress(ImportError, OSError, ValueError):
            return self._require_weights(self._get_snapshot(local_files_only=True))
        return None

    def fetch_directory(self) -> Path:
        """Return the directory of the model's files, downloading them if necessary."""
        if (directory := self.find_directory()) is None:
            require_pretrained_extra()
            try:
                directory = self._get_snapshot(local_files_only=False)
            except Exception as error:  # Hub, network and file errors share no base class.
                raise self.create_load_error(error) from error
        return self._require_weights(directory)

    @property
    def has_text_tower(self) -> bool:
        return "text_config" in self.read_config()

    def require_text_tower(self, setting: str) -> None:
        if not self.has_text_tower:
            raise InputError(
                f"{setting} requires an image-text model such as {DEFAULT_IMAGE_TEXT_MODEL}, but "
                f"{self.name} has no text encoder."
            )

    def read_config(self, file_name: str = "config.json") -> dict[str, Any]:
        """Return the content of a JSON file of the model; empty if the file does not exist."""
        path = self.fetch_directory() / file_name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError) as error:
            raise self.create_load_error(error) from error

    def create_load_error(self, error: Exception) -> InputError:
        revision = f" at revision {self.revision}" if self.revision else ""
        return InputError(
            f"Cannot load the pretrained model {self.name}{revision}. Expected the name of an image"
            " model on Hugging Face, which is downloaded once, or a directory that contains one."
            f" {summarize_error(error, max_length=300)}"
        )

    def _get_snapshot(self, local_files_only: bool) -> Path:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download

        directory = snapshot_download(
            self.name,
            revision=self.revision,
            local_files_only=local_files_only,
            allow_patterns=_FILE_PATTERNS,
            ignore_patterns="*/*",
            max_workers=1,  # One file has nearly all of the bytes.
        )
        return Path(directory)

    def _require_weights(self, directory: Path) -> Path:
        if not any(directory.glob("*.safetensors")):
            raise InputError(
                f"{self.name} is not a directory with a pretrained model: expected config.json "
                "and model.safetensors. Weights in .bin or .pth files are pickles, and not loaded."
            )
        return directory


def _compute_fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def _get_digest(path: Path, signature: str) -> str:
    """Return the digest of `path`, computed once for each `signature` of the file."""
    return compute_file_digest(path)
