"""A model as one module of Fortran 2008."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Ranges
from ..core.text import LISTED
from ..graph import transposed
from ..model import Model, describe
from ..storage.folder import PathLike
from .files import Export, levels_of, model_of, write
from .floats import with_jacobian, with_status
from .fortran_code import FROM_C, INTRINSICS, FortranWriter, folded
from .writer import indented, quoted

LONGEST_NAME = 40  # Fortran allows 63 characters, and the module's name prefixes the others
# What the module itself calls by name, which its own name would hide.
TAKEN = {*INTRINSICS.values(), *FROM_C, "dp", "int64", "iso_c_binding", "iso_fortran_env"}
TAKEN |= {"char", "huge", "kind", "len", "merge", "mod", "present", "repeat", "sum", "transfer"}
MODULE = """! A surrogate model written by mlsurrogate. Fortran 2008; it keeps no state.
module {name}
    use, intrinsic :: iso_c_binding, only: dp => c_double
    use, intrinsic :: iso_fortran_env, only: int64
    implicit none
    private
    public :: {name}_predict, {name}_jacobian, {name}_input_name, {name}_output_name

    ! The bits of a status. It is 0 if the whole row lies within the training ranges.
    integer, parameter, public :: {name}_input_outside = 1, {name}_output_outside = 2

{declarations}

contains

{procedures}
end module
"""
PUBLIC = """! One row in physical units.
pure recursive subroutine {name}_predict(x, y, status)
    real(dp), intent(in) :: x({name}_inputs)
    real(dp), intent(out) :: y({name}_outputs)
    integer, intent(out), optional :: status
    integer :: found(1)
    call {name}_evaluate(x, y, found)
    if (present(status)) status = found(1)
end subroutine

! Also the slope of output i by input j, as jacobian(i, j).
pure recursive subroutine {name}_jacobian(x, y, jacobian, status)
    real(dp), intent(in) :: x({name}_inputs)
    real(dp), intent(out) :: y({name}_outputs), jacobian({name}_outputs, {name}_inputs)
    integer, intent(out), optional :: status
    integer :: found(1)
    call {name}_differentiate(x, y, jacobian, found)
    if (present(status)) status = found(1)
end subroutine
"""
# Names are kept as bytes, because source text can hold only some characters.
TEXTS = """! Text j of all the names, in UTF-8.
pure function {name}_text(j) result(text)
    integer, intent(in) :: j
    character(len=:), allocatable :: text
    integer :: i
    text = repeat(" ", {ends}(j) - {ends}(j - 1))
    do i = 1, len(text)
        text(i:i) = char({bytes}({ends}(j - 1) + i))
    end do
end function
"""
NAME_OF = """pure function {name}_{what}_name({given}) result(text)
    integer, intent(in) :: {given}
    character(len=:), allocatable :: text
    text = {name}_text({place})
end function
"""
LEVEL_VALUE = """! What to give as input j for its level k.
pure function {name}_level_value(j, k) result(r)
    integer, intent(in) :: j, k
    real(dp) :: r
    r = {values}({place} - 1)
end function
"""


def to_fortran(model: Any, path: PathLike) -> Export:
    """Write a Regressor or Classifier as Fortran 2008: "pump.f90" holds the module `pump`, with the pure subroutines

    pump_predict(x, y, status)
    pump_jacobian(x, y, jacobian, status)
    """
    built = model_of(model, "to_fortran")
    name = _module_name(Path(path))
    writer = FortranWriter(name)
    writer.add(with_status(describe(built)), f"{name}_evaluate")
    slopes = with_jacobian(built)
    by_columns = transposed(slopes.results["jacobian"], len(built.inputs))
    writer.add(replace(slopes, results=slopes.results | {"jacobian": by_columns}), f"{name}_differentiate")
    sides = (built.inputs, built.outputs)
    procedures = [PUBLIC.format(name=name), *_name_functions(writer, built), writer.procedures()]
    declarations = [*writer.specials(), *(line for ranges in sides for line in _columns(writer, ranges))]
    declarations += [*_levels(writer, built), writer.declarations()]
    text = MODULE.format(name=name, declarations=indented(declarations), procedures=indented(procedures))
    return write({Path(path): folded(text).encode()})


def _module_name(path: Path) -> str:
    if not re.fullmatch(r"\.f(90|95|03|08)", path.suffix.lower()):
        raise ValueError(f"{path}: compilers know modern Fortran by its ending; use .f90")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", path.stem) or len(path.stem) > LONGEST_NAME:
        reason = f"a name is a letter followed by letters, digits and underscores, {LONGEST_NAME} at most"
    elif path.stem.lower() in TAKEN:
        reason = "the module needs that name for something else"
    else:
        return path.stem
    valid = "_".join(["model", *re.findall(r"[A-Za-z0-9]+", path.stem)])[:LONGEST_NAME]
    raise ValueError(f"{path.stem!r} cannot name a model in Fortran: {reason}; use another, such as {valid!r}")


def _columns(writer: FortranWriter, ranges: Ranges) -> list[str]:
    """The number of a side's columns, and their training ranges."""
    stem = writer.spelled(ranges.side)
    return [
        *(f"! {ranges.side} {j}: {_shown(name)}" for j, name in enumerate(ranges.names[:LISTED], 1)),
        f"integer, parameter, public :: {stem}s = {len(ranges)}",
        f"real(dp), protected, public :: {stem}_low({len(ranges)}), {stem}_high({len(ranges)})",
        *writer.data(f"{stem}_low", ranges.low, 1),
        *writer.data(f"{stem}_high", ranges.high, 1),
        "",
    ]


def _shown(name: str) -> str:
    """As much of a name as fits in a comment."""
    text = quoted(name)
    return text if len(text) < 90 else f"{text[:86]}..."


def _levels(writer: FortranWriter, model: Model) -> list[str]:
    """How many levels each input has, if any is a category."""
    levels = levels_of(model)
    if not levels:
        return []
    name = writer.prefix
    counts = np.array([len(levels.get(j, ())) for j in range(len(model.inputs))])
    return [
        *(f"! input {j + 1} = {value:.6g}: {_shown(label)}" for j in levels for label, value in levels[j].items()),
        f"integer, protected, public :: {name}_levels({len(counts)})",
        *writer.data(f"{name}_levels", counts, 1),
        f"public :: {name}_level_name, {name}_level_value",
        "",
    ]


def _name_functions(writer: FortranWriter, model: Model) -> list[str]:
    """Those that give the names of inputs, outputs and levels, and the values of the levels."""
    name = writer.prefix
    levels = [level for own in levels_of(model).values() for level in own.items()]
    columns = [*model.inputs.names, *model.outputs.names]
    functions = [
        NAME_OF.format(name=name, what="input", given="j", place="j"),
        NAME_OF.format(name=name, what="output", given="j", place=f"{name}_inputs + j"),
        _texts(writer, [*columns, *(label for label, _ in levels)]),
    ]
    if levels:
        place = f"sum({name}_levels(:j - 1)) + k"
        values = writer.array(np.array([value for _, value in levels]), "values")
        functions.append(NAME_OF.format(name=name, what="level", given="j, k", place=f"{len(columns)} + {place}"))
        functions.append(LEVEL_VALUE.format(name=name, values=values, place=place))
    return functions


def _texts(writer: FortranWriter, texts: Sequence[str]) -> str:
    encoded = [text.encode() for text in texts]
    ends = writer.array(np.cumsum([0, *map(len, encoded)]), "ends")
    letters = writer.array(np.array([0, *b"".join(encoded)]), "bytes")
    return TEXTS.format(name=writer.prefix, ends=ends, bytes=letters)
