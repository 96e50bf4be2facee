"""A folder with a readable model.toml and the .npz file of arrays that it names.

The arrays are written first, the TOML is replaced in one step, and the old arrays are removed last. So a save that is
killed at any step leaves the old contents or the new. Saves need no lock, because none reuses the name of earlier
arrays: a name that the TOML has given up is never needed again.
"""

import contextlib
import hashlib
import io
import math
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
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


def replace_file(path: Path, data: bytes, permissions_of: Path | None = None) -> None:
    """Put `data` at `path` in one step that survives a crash, and make the folders above it.

    A symbolic link is followed. The file keeps its permissions, or takes those of the file `permissions_of`.
    """
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is a folder or a device, and only a file can be replaced; choose another name")
    path = _real(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_in(path.parent)
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):  # there is no such file yet, or the disk knows no permissions
                shutil.copymode(permissions_of or path, draft)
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


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _draft_in(folder: Path) -> Path:
    return folder / f".{os.urandom(8).hex()}.tmp"


def check_writable(path: PathLike) -> None:
    """Raise unless a model can be saved at `path`. Nothing is changed."""
    folder = _real(path)
    nearest = next((place for place in (folder, *folder.parents) if place.exists()), None)
    if nearest is None:
        raise FileNotFoundError(f"cannot save to {path}: there is no drive {folder.anchor}; connect it, or use another")
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot save to {path}: {nearest} is a file, and a model is a folder")
    probe = _draft_in(nearest)  # not through tempfile, which on Windows tries for ever where files are refused
    try:
        probe.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"cannot save to {path}: {nearest} takes no new file ({error.strerror})") from None
    probe.unlink()
    _current_weights(Path(path))


def _current_weights(folder: Path) -> str | None:
    """The name of the weights of the model in `folder`. Raise if its TOML must not be replaced."""
    manifest = folder / MANIFEST
    if not manifest.exists():
        return None
    try:
        document = read_toml(manifest)
    except ValueError:
        document = {}
    if isinstance(document.get("format"), int) and document["format"] > FORMAT and "kind" in document:
        raise FileExistsError(
            f"{manifest} is a model of the later format {document['format']}, so it is not replaced; "
            "upgrade mlsurrogate or save elsewhere"
        )
    if not WEIGHTS.fullmatch(str(document.get("weights"))):
        raise FileExistsError(f"{manifest} is not a model's file, so it is not replaced; move it or save elsewhere")
    return document["weights"]


def write(path: PathLike, kind: str, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Save a document and its arrays in the folder `path`, replacing the model that is there."""
    check_writable(path)
    folder = Path(path)
    weights = _packed(arrays)
    digest = hashlib.sha256(weights).hexdigest()

    def manifest(name: str) -> bytes:
        return toml_text({"format": FORMAT, "kind": kind, "weights": name, "sha256": digest, **document}).encode()

    old = _current_weights(folder)
    if old and _holds(folder / old, weights) and _holds(folder / MANIFEST, manifest(old)):
        return
    name = _new_weights_name(folder, digest)
    text = manifest(name)
    # A TOML that is a link into another model's folder serves both folders, so both need the weights.
    homes = {_real(folder)}
    if old and _real(folder / MANIFEST).with_name(old).exists():
        homes.add(_real(folder / MANIFEST).parent)
    try:
        for home in homes:
            replace_file(home / name, weights, permissions_of=home / old if old else None)
        old = _current_weights(folder)  # another save may have finished meanwhile
        replace_file(folder / MANIFEST, text)
    except OSError:
        _remove(name, homes)
        raise
    if old:
        _remove(old, homes)


def _packed(arrays: Mapping[str, Array]) -> bytes:
    plain: dict[str, Any] = {name: np.asarray(a, a.dtype.newbyteorder("<"), order="C") for name, a in arrays.items()}
    packed = io.BytesIO()
    np.savez(packed, **plain)
    return packed.getvalue()


def _holds(file: Path, data: bytes) -> bool:
    try:
        return file.stat().st_size == len(data) and file.read_bytes() == data
    except FileNotFoundError:
        return False


def _new_weights_name(folder: Path, digest: str) -> str:
    """The first weights in a folder are named after their hash, so that equal models give equal folders."""
    first = folder / f"weights-{digest[:16]}.npz"
    _real(folder).mkdir(parents=True, exist_ok=True)
    if not (folder / MANIFEST).exists():
        with contextlib.suppress(FileExistsError):
            first.touch(exist_ok=False)
            return first.name
    return f"weights-{os.urandom(8).hex()}.npz"


def _remove(name: str, folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # Windows keeps a file that is open, and a stray one does no harm
            (folder / name).unlink()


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
        while (data := _weights_bytes(path, document["weights"])) is None:
            # A save may have replaced the model since its TOML was read.
            missing = document["weights"]
            document = read_manifest(path)
            if document["weights"] == missing:
                raise ValueError(f"its weights file {missing!r} is not there")
        name = document["weights"]
        if hashlib.sha256(data).hexdigest() != document["sha256"]:
            raise ValueError(f"{name} is cut short, changed or another model's: its hash is not that in {MANIFEST}")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if any(m.compress_type for m in members) or sum(m.file_size for m in members) > len(data):
                raise ValueError(f"{name} is compressed, or claims more bytes than it has")
            return document, {m.filename.removesuffix(".npy"): _array(archive.read(m)) for m in members}


def _weights_bytes(path: PathLike, name: str) -> bytes | None:
    file = Path(path) / name
    if not (WEIGHTS.fullmatch(name) and file.is_file()):
        return None
    try:
        if file.stat().st_size > LARGEST_WEIGHTS:
            raise ValueError(f"{name} is larger than the limit of {LARGEST_WEIGHTS >> 30} GB")
        return file.read_bytes()
    except FileNotFoundError:
        return None


def _array(data: bytes) -> Array:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if fortran or dtype.hasobject or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError("an array holds Python objects, or its header does not match its size")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).copy()
