"""Writing a file so that a failure leaves an earlier one as it was."""

import os
import shutil
import tempfile
from pathlib import Path


def write_whole(path: str | os.PathLike[str], *pieces: bytes | memoryview) -> None:
    """Write beside the destination, and rename. A file that is replaced keeps its permissions."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in. Create it first.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a file. Give a file name, such as 'fit.nc'.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only. Choose another name, or make it writable.")
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
