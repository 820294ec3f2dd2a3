"""`stapes-en-large`, which is put together on first use.

The package holds only what the project trained. Whisper's own weights come from the hub or a
folder, and the lexicon and language model are the embedded model's.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from stapes.bundle import Bundle
from stapes.bundle.folder import EMBEDDED, MANIFEST, checksum
from stapes.errors import ModelError

NAME = "stapes-en-large"
ENCODER = "openai/whisper-base"
ENCODER_SHA256 = "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b"
SHIPPED = EMBEDDED.with_name("large")
CHANGES, SEARCH, NOTICE = (
    SHIPPED / name for name in ("changes.npz", "search.json", "SPEECH-NOTICE")
)
LANGUAGE_FILES = ("lexicon.bin", "lm.bin", "spelling.bin", "LANGUAGE-NOTICE")


def large_model(cache: Path, encoder: str = "") -> Path:
    """The bundle's folder in `cache`. `encoder` is a folder that takes the hub's place."""
    embedded = Bundle.load(None)
    key = hashlib.sha256(f"{embedded.fingerprint} {checksum(CHANGES)} {checksum(SEARCH)}".encode())
    folder = cache / f"{NAME}-{key.hexdigest()[:16]}"
    if (folder / MANIFEST).is_file():
        return folder

    from stapes_export import pretrained
    from stapes_export.weights import read_weights

    _say(f"setting up {NAME}, once, from {encoder or f'{ENCODER} (a download of 290 MB)'}")
    try:
        path = pretrained.find_weights(encoder or ENCODER)
    except ModelError as error:
        raise ModelError(
            f"{error}. Without a network, put {pretrained.WEIGHTS} of {ENCODER} in a folder, "
            f"and name the model {NAME}:FOLDER"
        ) from error
    if checksum(path) != ENCODER_SHA256:
        raise ModelError(
            f"{path} is damaged, or is not the {ENCODER} that {NAME} was trained on: "
            f"its SHA-256 should be {ENCODER_SHA256}"
        )
    _say(f"merging and checking its weights, into {folder}")
    try:
        pretrained.export_on_encoder(
            pretrained.read_encoder(path),
            read_weights(CHANGES),
            folder,
            tokens=embedded.tokens,
            name=NAME,
            **inherited_settings(),
        )
    except OSError as error:
        raise ModelError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME"
        ) from error
    return folder


def inherited_settings() -> dict[str, Any]:
    """What this model, or one fine-tuned from it, has besides its weights and tokens."""
    embedded = Bundle.load(None)
    language_files = {name: embedded.path(name) for name in LANGUAGE_FILES}
    return {
        "search": json.loads(SEARCH.read_bytes()),
        "licence": embedded.manifest.licence,
        "language": "en",
        "extra_files": {NOTICE.name: NOTICE} | language_files,
    }


def _say(line: str) -> None:
    print(f"stapes: {line}", file=sys.stderr, flush=True)
