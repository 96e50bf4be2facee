"""A folder with a readable model.toml and the .npz file of arrays that it names.

The arrays are written first, under a name made from their hash, and the TOML is replaced last. So a save that is
killed at any step leaves the old contents or the new.
"""

import contextlib
import hashlib
import io
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli
import tomli_w

from ..core.arrays import Array

FORMAT = 3
MANIFEST = "model.toml"
WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.npz")
LARGEST_TOML = 2**26
LARGEST_WEIGHTS = 2**33

PathLike = str | os.PathLike[str]


class ModelFileError(ValueError):
    """A stored model is damaged, incomplete or from a later release."""


def toml_text(document: Mapping[str, Any]) -> str:
    """Write TOML, with each list of flat tables as [[stanzas]] however short they are."""
    stanzas = {k: v for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    parts = [tomli_w.dumps({key: value for key, value in document.items() if key not in stanzas})]
    parts += [f"[[{key}]]\n{tomli_w.dumps(table)}" for key, tables in stanzas.items() for table in tables]
    return "\n".join(part for part in parts if part)


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, or raise a ValueError that names it."""
    if path.stat().st_size > LARGEST_TOML:
        raise ValueError(f"{path} is larger than the limit of {LARGEST_TOML >> 20} MB for a TOML file")
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from error


def replace_file(path: Path, data: bytes) -> None:
    """Put `data` at `path` in one step that survives a crash, and make the folders above it."""
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is a folder or a device, and only a file can be replaced; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_writable(path: PathLike) -> str | None:
    """Raise unless a model can be saved at `path`; change nothing. Return the weights file that a save would retire."""
    folder = Path(path)
    nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot save to {folder}: {nearest} is a file, and a model is a folder")
    tempfile.TemporaryFile(dir=nearest).close()
    if not (folder / MANIFEST).exists():
        return None
    with contextlib.suppress(ValueError):
        if WEIGHTS.fullmatch(name := str(read_toml(folder / MANIFEST).get("weights"))):
            return name
    raise FileExistsError(
        f"{folder / MANIFEST} is not a model's file, so it is not replaced; move it or save elsewhere"
    )


def write(path: PathLike, kind: str, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Save a document and its arrays in the folder `path`, replacing the model that is there."""
    folder, retired, packed = Path(path), check_writable(path), io.BytesIO()
    plain: dict[str, Any] = {name: np.asarray(a, a.dtype.newbyteorder("<"), order="C") for name, a in arrays.items()}
    np.savez(packed, **plain)
    digest = hashlib.sha256(packed.getbuffer()).hexdigest()
    name = f"weights-{digest[:16]}.npz"
    text = toml_text({"format": FORMAT, "kind": kind, "weights": name, "sha256": digest, **document}).encode()
    replace_file(folder / name, packed.getvalue())
    replace_file(folder / MANIFEST, text)
    if retired not in (None, name):
        (folder / str(retired)).unlink(missing_ok=True)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong while a stored model is taken apart into one kind of error."""
    try:
        yield
    except ModelFileError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, EOFError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"the model in {path} is damaged: {cause}. Restore it from a copy") from error


def read_manifest(path: PathLike) -> dict[str, Any]:
    """Read just the TOML of the folder `path`."""
    manifest = Path(path) / MANIFEST
    if not manifest.is_file():
        raise FileNotFoundError(f"there is no {MANIFEST} in {path}; give the folder that a model was saved to")
    with reading(path):
        document = read_toml(manifest)
        if document["format"] not in range(1, FORMAT + 1):
            raise ModelFileError(
                f"{manifest} has format {document['format']!r}, but this release reads up to {FORMAT}; "
                "upgrade mlsurrogate"
            )
    return document


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read the document and arrays of the folder `path`. Nothing is unpickled, or allocated before it is checked."""
    document = read_manifest(path)
    with reading(path):
        file = Path(path) / document["weights"]
        if not (WEIGHTS.fullmatch(document["weights"]) and file.is_file()):
            raise ValueError(f"its weights file {document['weights']!r} is not there")
        if file.stat().st_size > LARGEST_WEIGHTS:
            raise ValueError(f"{file.name} is larger than the limit of {LARGEST_WEIGHTS >> 30} GB")
        data = file.read_bytes()
        if hashlib.sha256(data).hexdigest() != document["sha256"]:
            raise ValueError(
                f"{file.name} is cut short, changed or another model's: its hash is not that in {MANIFEST}"
            )
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if any(m.compress_type for m in members) or sum(m.file_size for m in members) > len(data):
                raise ValueError(f"{file.name} is compressed, or claims more bytes than it has")
            return document, {m.filename.removesuffix(".npy"): _array(archive.read(m)) for m in members}


def _array(data: bytes) -> Array:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if fortran or dtype.hasobject or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError("an array holds Python objects, or its header does not match its size")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).copy()
