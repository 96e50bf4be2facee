"""From a simulation to a model: a first design, and a study that adds runs until the model is good enough."""

from .space import design
from .study import Study, explore

__all__ = ["Study", "design", "explore"]
