"""Checked downloads. A file reaches the cache whole and with the right hash, or not at all."""

import dataclasses
import os
import sys
from pathlib import Path

from jax_privacy import console
from jax_privacy.errors import UserError

MIRROR_VARIABLE = "JAX_PRIVACY_MIRROR"


@dataclasses.dataclass(frozen=True)
class RemoteFile:
    name: str
    sha256: str


def fetch(address: str, file: RemoteFile, folder: Path) -> None:
    """Downloads from `address`, or from <mirror>/<folder's name>/ if a mirror is set."""
    import pooch

    mirror = os.environ.get(MIRROR_VARIABLE)
    url = f"{mirror.rstrip('/')}/{folder.name}/{file.name}" if mirror else address + file.name
    by_hand = f"Fetch {address}{file.name} yourself and put it in {folder}, or set data.path."
    console.say(f"Downloading {url}")
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        pooch.retrieve(url, file.sha256, file.name, folder, progressbar=sys.stderr.isatty())
    except OSError as error:
        raise UserError(f"Cannot download {url} ({type(error).__name__}). {by_hand}") from None
    except ValueError:
        raise UserError(
            f"What came from {url} has the wrong SHA-256, so it was not kept. It may be cut off, "
            f"or an error page. {by_hand}"
        ) from None
    finally:
        logger.setLevel(level)
