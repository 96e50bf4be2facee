"""A model as a C header and source file."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core import Ranges
from ..core.choices import check_choice, check_number
from ..graph import Function, Value, argument, constant
from ..model import Model, describe
from ..storage.folder import PathLike
from .c_code import CWriter
from .files import Export, levels_of, model_of, write
from .fixed import QuantizedModel
from .fixed.ports import MOST, Ports
from .float32 import check_constants, in_float32
from .floats import QUICK, with_interval, with_jacobian, with_status
from .loops import targets
from .precision import Errors
from .writer import quoted, wrapped

MOST_NUMBERS = 2_000_000  # in the file of the intervals, which then has about 50 MB

# A model's folder goes on the include path, which is searched before the system's. The groups are ISO C, POSIX, and
# what the common C libraries add or include from their own headers.
SYSTEM_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdatomic
    stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype

    aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl monetary mqueue
    ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn strings stropts syslog tar termios ulimit
    unistd utime utmpx wordexp

    alloca arduino availability byteswap conio corecrt crtdefs direct elf err error features getopt immintrin intrin io
    link malloc memory newlib omp paths process reent sal share syscall tchar ucontext vadefs vcruntime windows xlocale
"""
BANNER = "/* A surrogate model written by mlsurrogate. C99; it uses no heap and keeps no state. */\n"
HEADER = """{banner}#ifndef {macro}_H_INCLUDED
#define {macro}_H_INCLUDED

#include <stdint.h>

{macros}

/* The bits of a status. It is 0 if the whole row lies within the training ranges. */
#define {macro}_INPUT_OUTSIDE 1
#define {macro}_OUTPUT_OUTSIDE 2

#ifdef __cplusplus
extern "C" {{
#endif

{prototypes}

#ifdef __cplusplus
}}
#endif

#endif
"""
ABOUT = {
    "predict": "One row in physical units, from {macro}_INPUTS values to {macro}_OUTPUTS. Returns the status.",
    "jacobian": "Also the slope of output i by input j, as jacobian[i * {macro}_INPUTS + j].",
    "interval": "Also the ends of intervals that cover {macro}_COVERAGE of true values. It is in {name}-interval.c.",
}
FINITE_MATH = """#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "The flags and policies rely on NaN: add -fno-finite-math-only after -ffast-math."
#endif
"""
CODES = """
/* A column crosses as round((mapped value - OFFSET) * SCALE), where SCALE is 2^FRACTION_BITS. This means no value: */
#define {macro}_NAN INT32_MIN"""
SIGNED_SHIFT = """/* This fails to compile unless >> keeps the sign. */
typedef char {name}_shift_keeps_sign[(-1 >> 1) == -1 ? 1 : -1];

"""
INTEGER_PROTOTYPES = """/* One row, from {macro}_INPUTS integers to {macro}_OUTPUTS. Returns the status. */
int {name}_predict(const int32_t *in, int32_t *out);

/* These are in {name}-float.c, which only a program with floats needs. Their doubles are in physical units. */
void {name}_encode(const double *physical, int32_t *in);
void {name}_decode(const int32_t *out, double *physical);
int {name}_predict_physical(const double *in, double *out);"""
CONVERSIONS = """
void {name}_encode(const double *physical, int32_t *in)
{{
    double codes[{macro}_INPUTS];
    {name}_float_to_codes(physical, codes);
    for (long i = 0; i < {macro}_INPUTS; i++) in[i] = (int32_t)codes[i];
}}

int {name}_predict_physical(const double *in, double *out)
{{
    int32_t given[{macro}_INPUTS], got[{macro}_OUTPUTS];
    {name}_encode(in, given);
    const int status = {name}_predict(given, got);
    {name}_decode(got, out);
    return status;
}}
"""


def to_c(
    model: Any,
    path: PathLike,
    precision: str | None = None,
    x: Any = None,
    *,
    jacobian: bool = True,
    coverage: float | None = None,
) -> Export:
    """Write a model as C99: "out/pump" gives out/pump.h and out/pump.c, with

        int pump_predict(const double *in, double *out)
        int pump_jacobian(const double *in, double *out, double *jacobian)

    which return 0 if the row lies within the training ranges. A classifier's outputs are its probabilities.

    precision: "double" (the default) or "float". What float loses is measured on the rows x, or across the ranges.
    jacobian: False leaves pump_jacobian out, for the smallest code.
    coverage: such as 0.9, adds out/pump-interval.c with pump_interval(in, out, low, high).

    A QuantizedModel gives only pump_predict, in int32_t, and out/pump-float.c to convert to and from floats.
    """
    stem = c_stem(path)
    if isinstance(model, QuantizedModel):
        if precision is not None or x is not None:
            raise ValueError("a QuantizedModel is written in integers, and its report_ is final; omit precision and x")
        if coverage is not None:
            raise ValueError("a QuantizedModel has no intervals; omit coverage, or export the model that it came from")
        return _write(stem, _integer_files(stem.name, model), model.report_.loss)
    built = model_of(model, "to_c")
    real = precision or "double"
    check_choice("precision", real, ("double", "float"))
    if coverage is not None:
        check_number("coverage", coverage, 0, 0.9999, open_low=True)
        if built.classes is not None:
            raise ValueError("a Classifier has probabilities and no intervals; omit coverage")
        if real == "float":
            raise ValueError("a variance is a small difference, which float loses; omit coverage or precision")
    built, loss = in_float32(model, x, "double", QUICK) if real == "float" else (built, None)
    return _write(stem, float_files(stem.name, built, real, jacobian, coverage), loss)


def float_files(
    name: str, model: Model, real: str = "double", jacobian: bool = True, coverage: float | None = None
) -> dict[str, str]:
    """The texts of a model's files, by their endings."""
    macro = macro_for(name)
    prototypes = []

    def add(writer: CWriter, function: Function) -> None:
        results = ", ".join(f"{real} *{target}" for target in targets(function))
        signature = f"int {name}_{function.name}(const {real} *in, {results})"
        writer.add(function, signature)
        prototypes.append(f"/* {ABOUT[function.name].format(name=name, macro=macro)} */\n{signature};")

    writer = CWriter(name, real)
    add(writer, with_status(describe(model, QUICK if real == "float" else None)))
    if jacobian:
        slopes = with_jacobian(model)
        if real == "float":
            check_constants(slopes, "double")
        add(writer, slopes)
    sources = {".c": _source(name, writer.text(), floats=True)}
    macros = _columns(macro, model.inputs.names, model.outputs.names)
    macros += ["", "/* The training ranges. */"]
    macros += [line for ranges in (model.inputs, model.outputs) for line in _ranges(macro, ranges, writer)]
    macros += _levels(macro, model)
    if coverage is not None:
        apart = CWriter(f"{name}_interval")
        apart.most_spelled = 0  # posterior samples of pruned links would take minutes to compile
        add(apart, with_interval(model, coverage))
        _check_size(apart)
        sources["-interval.c"] = _source(name, apart.text(), floats=True)
        macros += ["", f"#define {macro}_COVERAGE {float(coverage)!r}"]
    return {".h": _header(name, macros, "\n\n".join(prototypes))} | sources


def _check_size(writer: CWriter) -> None:
    count = sum(data.size for _, data in writer.arrays.values())
    if count > MOST_NUMBERS:
        raise ValueError(
            f"this model's intervals take {count:,} numbers, and at most {MOST_NUMBERS:,} are written as C; omit "
            "coverage, or build a smaller model with links_maximum_number"
        )


def _ranges(macro: str, ranges: Ranges, writer: CWriter) -> list[str]:
    ends = {"LOW": ranges.low, "HIGH": ranges.high}
    side = ranges.side.upper()
    return [_list_macro(f"{macro}_{side}_{end}", map(writer.literal, at.tolist())) for end, at in ends.items()]


def _levels(macro: str, model: Model) -> list[str]:
    lines = []
    for j, levels in levels_of(model).items():
        lines += [
            "",
            f"/* Physical input {j}, {quoted(model.inputs.names[j])}, is a category. Give the value of a level. */",
            f"#define {macro}_LEVELS_{j} {len(levels)}",
            _list_macro(f"{macro}_LEVEL_NAMES_{j}", map(quoted, levels)),
            _list_macro(f"{macro}_LEVEL_VALUES_{j}", map(repr, levels.values())),
        ]
    return lines


def c_stem(given: PathLike) -> Path:
    """The path without its ending, once it is clear that its name can prefix names in C."""
    path = Path(given)
    if str(given).endswith(("/", os.sep)):
        raise ValueError(f"{given} is only a folder; add the model's name, as in {path / 'pump'}")
    stem = path.with_suffix("") if path.suffix in (".c", ".h") else path
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", stem.name):
        reason = "a name is a letter followed by letters, digits and underscores"
    elif stem.name.lower() in SYSTEM_HEADERS.split():  # some file systems ignore case
        reason = f"its header would hide the system's <{stem.name.lower()}.h>"
    elif re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem.name.lower()):
        reason = "Windows keeps that name for a device"
    elif macro_for(stem.name) == "FP":
        reason = "<math.h> keeps the macros that start with FP_"
    else:
        return stem
    valid = "_".join(["model", *re.findall(r"[A-Za-z0-9]+", stem.name)])
    raise ValueError(f"{stem.name!r} cannot name a model in C: {reason}; use another, such as {valid!r}")


def macro_for(name: str) -> str:
    """The prefix of a model's macros. Names that differ only in case get different ones."""
    return name.upper() if name.islower() else f"m_{name}"


def _list_macro(name: str, items: Iterable[str]) -> str:
    return f"#define {name} {{\n{wrapped(items)}\n}}".replace("\n", " \\\n")


def _columns(macro: str, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    lines = []
    for side, names in ((f"{macro}_INPUT", inputs), (f"{macro}_OUTPUT", outputs)):
        lines += [f"#define {side}S {len(names)}", _list_macro(f"{side}_NAMES", map(quoted, names))]
    return lines


def _scales(macro: str, ports: Ports) -> list[str]:
    side = ports.ranges.side.upper()
    lines = ["", f"#define {macro}_{side}_COLUMNS {len(ports.ranges)}"]
    for i, port in enumerate(ports.each):
        stem, parameters = f"{macro}_{side}_{i}", "".join(f", {key} {v!r}" for key, v in vars(port.map).items())
        lines += [
            f"/* {quoted(ports.ranges.names[port.column])} under the map {port.map.name}{parameters} */",
            f"#define {stem}_FRACTION_BITS ({port.fraction})",
            f"#define {stem}_SCALE {2.0**port.fraction!r}",
            f"#define {stem}_OFFSET ({port.offset!r})",
        ]
    return lines


def _decoder(ports: Ports) -> Function:
    """The ports' decoder, which reads floats, as a function of the integers themselves."""
    codes = argument("codes", len(ports), MOST)
    as_floats = Value("multiply", [codes, constant(1.0)], codes.width, "f")
    return Function("decode", codes, {"y": ports.decoder()(as_floats)})


def _integer_files(name: str, model: QuantizedModel) -> dict[str, str]:
    macro, (inputs, outputs) = macro_for(name), model.ports
    words = {"name": name, "macro": macro}
    writer, floats = CWriter(name), CWriter(f"{name}_float")
    writer.add(with_status(model.graph), f"int {name}_predict(const int32_t *in, int32_t *out)")
    floats.add(inputs.encoder())
    floats.add(_decoder(outputs), f"void {name}_decode(const int32_t *in, double *out)")
    names = ([ports.ranges.names[j] for j in ports.all("column")] for ports in model.ports)
    macros = [*_columns(macro, *names), CODES.format(**words), *_scales(macro, inputs), *_scales(macro, outputs)]
    macros += _levels(macro, model.model_)
    return {
        ".h": _header(name, macros, INTEGER_PROTOTYPES.format(**words)),
        ".c": _source(name, SIGNED_SHIFT.format(**words) + writer.text(), floats=False),
        "-float.c": _source(name, floats.text() + CONVERSIONS.format(**words), floats=True),
    }


def _header(name: str, macros: list[str], prototypes: str) -> str:
    return HEADER.format(banner=BANNER, macro=macro_for(name), macros="\n".join(macros), prototypes=prototypes)


def _source(name: str, code: str, floats: bool) -> str:
    library = f"#include <math.h>\n\n{FINITE_MATH}\n" if floats else ""
    return f'{BANNER}#include "{name}.h"\n\n{library}{code}'


def _write(stem: Path, texts: dict[str, str], loss: Errors | None) -> Export:
    return write({stem.with_name(stem.name + ending): text.encode() for ending, text in texts.items()}, loss)
