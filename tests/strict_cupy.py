"""A stand-in for CuPy that computes with numpy, and refuses whatever CuPy 13 or 14 refuses or silently gets wrong.

It has only functions, methods and keywords that both have. Before you add one, read CuPy's source: its docstrings
are often numpy's, and promise more than the code does.
"""

import contextlib
import operator
from collections import Counter
from types import SimpleNamespace

import numpy as np

CARDS = 2
products = Counter()  # the entries of the matrix products on each card
_current = [0]
_on_failure = ["ignore"]  # of a factorization


class Device:
    def __init__(self, device=None):
        self.id = _current[-1] if device is None else device

    def __enter__(self):
        _current.append(self.id)
        return self

    def __exit__(self, *error):
        _current.pop()


cuda = SimpleNamespace(Device=Device, runtime=SimpleNamespace(getDeviceCount=lambda: CARDS))


@contextlib.contextmanager
def _errstate(*, linalg):
    _on_failure.append(linalg)
    try:
        yield
    finally:
        _on_failure.pop()


cupyx = SimpleNamespace(errstate=_errstate)


class ndarray:
    __slots__ = ("_card", "_values")
    __array_ufunc__ = None  # numpy's operators then defer to ours, which refuse its arrays

    def __init__(self, values):
        self._values, self._card = np.asarray(values), _current[-1]  # so a reduction is an array too, with no axes

    def __array__(self, *args, **keywords):
        raise TypeError("a device array does not convert to numpy implicitly")

    def __reduce__(self):
        raise TypeError("a device array was about to leave the process")

    def __getitem__(self, index):
        return ndarray(_inside(self)[_index(index)])

    def __setitem__(self, index, value):
        target, source = _inside(self)[_index(index)], _operand(value)
        if np.shares_memory(target, source) and target.__array_interface__ != source.__array_interface__:
            raise ValueError("CuPy may copy between overlapping slices without a buffer")
        with np.errstate(all="ignore"):
            self._values[_index(index)] = source

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._values)

    def __int__(self):
        return int(self._values)

    def __neg__(self):
        return ndarray(-_inside(self))

    def __matmul__(self, other):
        return matmul(self, other)

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    size = property(lambda self: self._values.size)
    ndim = property(lambda self: self._values.ndim)
    T = property(lambda self: ndarray(_inside(self).T))

    def astype(self, dtype, order="K", *, copy=True):
        return _run(np.ndarray.astype, self, dtype, order, copy=copy)

    def copy(self, order="C"):
        return _run(np.ndarray.copy, self, order)

    def ravel(self, order="C"):
        return _run(np.ravel, self, order)

    def reshape(self, *shape):
        return _run(np.ndarray.reshape, self, *shape)

    def transpose(self, *axes):
        return _run(np.ndarray.transpose, self, *axes)

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return _run(np.diagonal, self, offset, axis1, axis2)

    def take(self, indices, axis=None, out=None):
        return take(self, indices, axis, out)

    def dot(self, b, out=None):
        return dot(self, b, out)

    def clip(self, min=None, max=None):
        return _run(np.clip, self, *(None if end is None else _operand(end) for end in (min, max)))

    def fill(self, value):
        if np.ndim(_operand(value)):
            raise ValueError("an array with axes cannot be used for fill")
        _inside(self).fill(float(value))


def _inside(array):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    if array._card != _current[-1]:
        raise ValueError(f"an array of card {array._card} is used while card {_current[-1]} is current")
    return array._values


def _operand(value):
    return value if isinstance(value, int | float | np.generic) else _inside(value)


def _index(index):
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    return index if index is None or index is ... or isinstance(index, slice) else _operand(index)


def _run(function, array, *arguments, **keywords):
    with np.errstate(all="ignore"):  # a card never warns
        return ndarray(function(_inside(array), *arguments, **keywords))


def _ufunc(name):
    function = getattr(np, name)

    def call(*operands, out=None):
        inputs = operands[: function.nin]
        if len(operands) > function.nin:
            if out is not None:
                raise ValueError("out is given twice")
            (out,) = operands[function.nin :]
        with np.errstate(all="ignore"):
            result = function(*map(_operand, inputs), out=None if out is None else _inside(out))
        return ndarray(result) if out is None else out

    return call


def _reduction(name):
    return lambda self, axis=None, *, keepdims=False: _run(getattr(np, name), self, axis=axis, keepdims=keepdims)


def _operators(name, function):
    setattr(ndarray, f"__{name}__", lambda a, b: function(a, b))
    setattr(ndarray, f"__r{name}__", lambda a, b: function(b, a))
    setattr(ndarray, f"__i{name}__", lambda a, b: function(a, b, a))


_UFUNCS = """abs absolute add arcsinh copysign cos cosh divide equal exp expm1 greater greater_equal heaviside hypot
    isfinite isnan less less_equal log log1p logaddexp maximum minimum multiply negative not_equal power reciprocal sign
    sin sqrt square subtract tanh"""
globals().update({name: _ufunc(name) for name in _UFUNCS.split()})
for _name in ("sum", "mean", "max", "min", "all", "any"):
    setattr(ndarray, _name, _reduction(_name))
for _name, _long in dict(add="add", sub="subtract", mul="multiply", truediv="divide", pow="power").items():
    _operators(_name, _ufunc(_long))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(ndarray, f"__{_name}__", lambda a, b, name=_name: _run(getattr(operator, name), a, _operand(b)))


def array(obj, dtype=None):
    values = np.array(_inside(obj) if isinstance(obj, ndarray) else obj, dtype)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    return ndarray(values)


def asarray(a, dtype=None):
    """An upload is always a copy."""
    return a if isinstance(a, ndarray) and dtype in (None, a.dtype) else array(a, dtype)


def asnumpy(a):
    return np.array(_inside(a), order="C")


def ascontiguousarray(a, dtype=None):
    return _run(np.ascontiguousarray, a, dtype)


def ones(shape, dtype=float):
    return ndarray(np.ones(shape, dtype))


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


def full(shape, fill_value, dtype=None):
    return ndarray(np.full(shape, fill_value, dtype))


def empty(shape, dtype=float):
    """A card's pool hands out used memory, so reading it before writing must show."""
    return full(shape, np.nan if np.dtype(dtype).kind == "f" else -1, dtype)


def eye(N, M=None, k=0, dtype=float):
    return ndarray(np.eye(N, M, k, dtype))


def zeros_like(a):
    return _run(np.zeros_like, a)


def empty_like(a):
    return _run(np.full_like, a, np.nan)


def broadcast_to(array, shape):
    return _run(np.broadcast_to, array, shape)


def concatenate(tup, axis=0):
    return ndarray(np.concatenate([_inside(part) for part in tup], axis))


def cumsum(a, axis=None):
    return _run(np.cumsum, a, axis)


def take(a, indices, axis=None, out=None):
    """There is no `mode`. CuPy would wrap an index that is out of range, which is never what we mean."""
    result = _run(np.take, a, _operand(indices), axis, None if out is None else _inside(out))
    return result if out is None else out


def where(condition, x, y):
    return _run(np.where, condition, _operand(x), _operand(y))


def fill_diagonal(a, val):
    np.fill_diagonal(_inside(a), _operand(val))


def dot(a, b, out=None):
    """Like CuPy's, numpy's `out` must be C-contiguous and of the exact dtype."""
    return _product(np.dot, a, b, out)


def matmul(x1, x2, /, *, out=None):
    """Unlike a ufunc's, `out` is a keyword only. As a third argument, CuPy 14 refuses it and 13 never writes to it."""
    return _product(np.matmul, x1, x2, out)


def _product(function, a, b, out):
    result = _run(function, a, _inside(b), None if out is None else _inside(out))
    products[_current[-1]] += result.size
    return result if out is None else out


def _cholesky(a):
    """As LAPACK does, stop at the first bad pivot, and leave it and the rest of the matrix as they are."""
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if _on_failure[-1] == "raise":
            raise
        lower = np.tril(a)
    for j in range(len(a)):
        lower[j, j] -= lower[j, :j] @ lower[j, :j]
        if not lower[j, j] > 0:
            break
        lower[j, j] **= 0.5
        lower[j + 1 :, j] = (lower[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


def _solved(function, a, *others):
    try:
        return _run(function, a, *map(_inside, others))
    except np.linalg.LinAlgError:
        if _on_failure[-1] == "raise":
            raise
        return empty((a, *others)[-1].shape, a.dtype)


linalg = SimpleNamespace(
    cholesky=lambda a: _run(_cholesky, a),
    inv=lambda a: _solved(np.linalg.inv, a),
    solve=lambda a, b: _solved(np.linalg.solve, a, b),
    eigh=lambda a: tuple(map(ndarray, np.linalg.eigh(_inside(a)))),
)
