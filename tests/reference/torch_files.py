"""Writes what torch.save writes, without PyTorch. values/saved-by-torch.bin comes from PyTorch itself."""

import struct
import zipfile
from pathlib import Path

import numpy as np

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage"}


def text(value: str) -> bytes:
    """A pickled string."""
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def numbers(*values: int) -> bytes:
    """Pickled integers, one after another."""
    return b"".join(b"\x8a\x08" + struct.pack("<q", value) for value in values)


def tensor(key: str, array: np.ndarray, first: int = 0) -> bytes:
    """A pickled call that rebuilds the array from the archive's member data/KEY."""
    storage = (
        text("storage")
        + f"ctorch\n{STORAGES[array.dtype.name]}\n".encode()
        + text(key)
        + text("cpu")
        + numbers(array.size)
    )
    strides = (stride // array.itemsize for stride in array.strides)
    place = numbers(first) + b"(" + numbers(*array.shape) + b"t(" + numbers(*strides) + b"t"
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n(("
        + storage
        + b"tQ"
        + place
        + b"\x89ccollections\nOrderedDict\n)RtR"
    )


def save(
    path: Path,
    arrays: dict[str, np.ndarray],
    *,
    pickled: bytes | None = None,
    first: int = 0,
    compression: int = zipfile.ZIP_STORED,
) -> None:
    """`first` elements of each storage lie before its tensor. `pickled` replaces the pickle."""
    items = b"".join(
        text(name) + tensor(str(i), array, first) for i, (name, array) in enumerate(arrays.items())
    )
    members = {"data.pkl": pickled or b"\x80\x02}(" + items + b"u."}
    for i, array in enumerate(arrays.values()):
        members[f"data/{i}"] = bytes(first * array.itemsize) + array.tobytes()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            # A plain name would be stamped with the time, and the file would differ from run to run.
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data, compression)
