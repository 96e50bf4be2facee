"""The numerical core: arrays in, arrays out. It reads no files, prints nothing and can be used alone."""

from .activations import ACTIVATIONS, Activation
from .backprop import Tape, inlet
from .columns import Column
from .layers import INITIALIZERS, Dense, Pool, Warp, warp
from .losses import CrossEntropy, Logistic, Loss, SquaredError, softmax
from .maps import MAPS, Map, natural_scale
from .network import Network
from .normalizers import SCALES, SHIFTS, Normalizer
from .ranges import OutOfSampleError, OutOfSampleWarning, Ranges
from .transform import Transform

__all__ = [
    "ACTIVATIONS",
    "INITIALIZERS",
    "MAPS",
    "SCALES",
    "SHIFTS",
    "Activation",
    "Column",
    "CrossEntropy",
    "Dense",
    "Logistic",
    "Loss",
    "Map",
    "Network",
    "Normalizer",
    "OutOfSampleError",
    "OutOfSampleWarning",
    "Pool",
    "Ranges",
    "SquaredError",
    "Tape",
    "Transform",
    "Warp",
    "inlet",
    "natural_scale",
    "softmax",
    "warp",
]
