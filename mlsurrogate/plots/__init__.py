"""Pictures of a model and its errors. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("plots need matplotlib: pip install 'mlsurrogate[plots]'", name=error.name) from error

from .errors import confusion_matrix, error_histogram, predicted_against_true
from .fields import curves, field
from .models import error_against_links, input_sweep
from .networks import network

__all__ = [
    "confusion_matrix",
    "curves",
    "error_against_links",
    "error_histogram",
    "field",
    "input_sweep",
    "network",
    "predicted_against_true",
]
