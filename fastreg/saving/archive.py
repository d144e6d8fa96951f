"""The container: an uncompressed ZIP file of one JSON description and some NPY arrays.

As nothing is compressed, no part can claim more memory than the file has bytes.
"""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..data.columns import Array
from ..support.saved import FormatError

FORMAT = 1
DESCRIPTION = "fit.json"
MOST_DESCRIPTION_BYTES = 1 << 28
#: The seal covers at least this much of a file's end.
_SEALED_BYTES = 1 << 20
_SEAL_LENGTH = 64


def write(file: IO[bytes], description: Any, arrays: Mapping[str, Array]) -> None:
    """Write an archive to a new file that can also be read. The same fit gives the same bytes."""
    whole = {"format": FORMAT, "fit": description}
    text = json.dumps(whole, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MOST_DESCRIPTION_BYTES:
        raise ValueError(f"this fit's names and keys take {len(text):,} bytes, too many to save")
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = bytes(_SEAL_LENGTH)
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), text)
        for name, array in arrays.items():
            with archive.open(
                zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 1 << 30
            ) as part:
                # `write_array` would copy the values, which takes a third of the time.
                npy.write_array_header_2_0(part, npy.header_data_from_array_1_0(array))
                part.write(array.ravel("A").view(np.uint8).data)
    seal = seal_of(file, archive)
    file.write(seal)


def seal_of(file: IO[bytes], archive: zipfile.ZipFile) -> bytes:
    """Return what the archive's comment must be, and leave the file where that starts.

    It is the SHA-256 of the file's end. That is all of a small file, and of a large one it includes
    the directory, which has each part's CRC-32.
    """
    end = file.seek(0, os.SEEK_END) - _SEAL_LENGTH
    start = file.seek(max(min(archive.start_dir, end - _SEALED_BYTES), 0))
    return hashlib.sha256(file.read(end - start)).hexdigest().encode()


class Contents:
    """An archive that has been found to be whole, with the `description` of its fit."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = size = file.seek(0, os.SEEK_END)
        try:
            self._archive = archive = zipfile.ZipFile(file)
            described = archive.getinfo(DESCRIPTION)
        except (zipfile.BadZipFile, KeyError):
            raise FormatError("it is not a saved fit, or it is damaged or cut short") from None
        if described.file_size > MOST_DESCRIPTION_BYTES:
            raise FormatError(
                f"its description claims {described.file_size:,} bytes, over the limit of "
                f"{MOST_DESCRIPTION_BYTES:,}"
            )
        parts = archive.infolist()
        is_plain = all(part.compress_type == zipfile.ZIP_STORED for part in parts)
        whole = self._read_description(described) if described.file_size <= 64 * size else {}
        if type(version := whole.get("format")) is int and version > FORMAT:
            raise FormatError(
                f"it has format version {version}, from a later release; this one reads up to "
                f"{FORMAT}, so upgrade fastreg"
            )
        if not is_plain or sum(part.file_size for part in parts) > size:
            raise FormatError(
                "it is damaged or edited: its parts are compressed, or claim more bytes than it has"
            )
        if archive.comment != seal_of(file, archive) or version != FORMAT:
            raise FormatError("it is damaged or edited: its checksum does not match")
        self.description = whole["fit"]

    def _read_description(self, part: zipfile.ZipInfo) -> dict[str, Any]:
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return {}  # `zipfile` would expand it without limit.
        try:
            with self._archive.open(part) as text:
                return dict(json.loads(text.read(part.file_size)))
        except RecursionError:
            raise FormatError("its description is nested too deeply") from None

    def array(self, name: str) -> Array:
        """Read an array, once its header has been found to agree with the size of its part."""
        with self._archive.open(name) as part:
            if npy.read_magic(part) != (2, 0):
                raise ValueError(f"{name} is not in version 2 of NPY")
            shape, _, dtype = npy.read_array_header_2_0(part)
            claimed = part.tell() + math.prod(shape) * dtype.itemsize
            if claimed != self._archive.getinfo(name).file_size or not dtype.itemsize:
                raise ValueError(f"{name} claims the shape {shape}, which is not its size")
            part.seek(0)
            array: Array = npy.read_array(part, allow_pickle=False)
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
