"""The zip file, with its sources and a binary for this machine."""

import io
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ...core.choices import warn
from ...storage.folder import PathLike
from ..c_files import c_stem, float_files, macro_for
from ..files import Export, model_of, write
from ..writer import wrapped
from .description import description, start_values

HEADER = "fmi2Functions.h"
OPTIONS = ["-std=c99", "-O2", "-shared", "-fPIC"]
# By sys.platform: the folder of binaries in FMI 2, the system's name in FMI 3, and the ending of a library.
SYSTEMS = {
    "linux": ("linux", "linux", ".so"),
    "darwin": ("darwin", "darwin", ".dylib"),
    "win32": ("win", "windows", ".dll"),
}


def to_fmu(model: Any, path: PathLike) -> Export:
    """Write a Regressor or Classifier as an FMU of FMI 2.0, for model exchange and co-simulation.

    It holds C sources, and a binary for this machine if a compiler is found: $CC, cc, gcc or clang. The result's
    `binary` is that file's name in the FMU, or None.
    """
    built = model_of(model, "to_fmu")
    target = Path(path)
    if target.suffix != ".fmu":
        raise ValueError(f"{path}: importers know an FMU by its ending; use .fmu")
    name = c_stem(target.with_suffix(".c")).name
    sources = {name + ending: text for ending, text in float_files(name, built).items()}
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, ''.join(sources.values()))}}}"
    start = wrapped(map(repr, start_values(built)))
    wrapper = Template(_packaged("wrapper.c"))
    sources[f"{name}-fmu.c"] = wrapper.substitute(name=name, macro=macro_for(name), guid=guid, start=start)
    compiled = [file for file in sources if file.endswith(".c")]
    members = {"modelDescription.xml": description(built, name, guid, compiled)}
    members |= {f"sources/{file}": text.encode() for file, text in sources.items()}
    binaries = _binaries(name, sources, compiled)
    return replace(write({target: _zipped(members | binaries)}), binary=next(iter(binaries), None))


def _packaged(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _binaries(name: str, sources: dict[str, str], compiled: list[str]) -> dict[str, bytes]:
    """The library for this machine by its name in the FMU, if one can be made."""
    compiler = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    compiler = compiler or [found for found in map(shutil.which, ("cc", "gcc", "clang")) if found][:1]
    if not compiler or sys.platform not in SYSTEMS:
        return {}
    member = _binary_name(name)
    with tempfile.TemporaryDirectory() as folder:
        for file, text in (sources | {HEADER: _packaged(HEADER)}).items():
            Path(folder, file).write_text(text, encoding="utf-8")
        library = Path(folder, Path(member).name)
        command = [*compiler, *OPTIONS, *compiled, "-lm", "-o", library.name]
        try:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, errors="replace")
        except (OSError, subprocess.CalledProcessError) as error:
            said = getattr(error, "stderr", "") or error
            warn(f"the FMU holds sources only, since {compiler[0]} failed; set CC to gcc or clang\n{said}")
            return {}
        return {member: library.read_bytes()}


def _binary_name(name: str) -> str:
    """FMI 2 names only Intel's processors. Others take the names of FMI 3, but macOS keeps one folder for all."""
    short, system, ending = SYSTEMS[sys.platform]
    machine = platform.machine().lower().replace("arm64", "aarch64")
    named = sys.platform == "darwin" or machine in ("x86_64", "amd64", "x86", "i386", "i686")
    bits = 64 if sys.maxsize > 2**32 else 32
    return f"binaries/{f'{short}{bits}' if named else f'{machine}-{system}'}/{name}{ending}"


def _zipped(members: dict[str, bytes]) -> bytes:
    """Without dates, so that the same model gives the same file."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", allowZip64=False) as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16  # a plain file that all may read
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
