"""Keep published files in a folder, and fetch those that are not there yet."""

import http.client
import urllib.request
from pathlib import Path

TIMEOUT_SECONDS = 60


class DownloadError(Exception):
    pass


def place_of(address: str, folder: Path) -> Path:
    return folder / address.rsplit("/", 1)[-1]


def download(address: str, path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with urllib.request.urlopen(address, timeout=TIMEOUT_SECONDS) as response:
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(f"Cannot download {address} ({error}). Get it by hand, and save it as {path}") from error
    # An interrupted write must not pass for the whole file next time.
    partial = path.with_name(f"{path.name}.part")
    partial.write_bytes(content)
    partial.replace(path)
