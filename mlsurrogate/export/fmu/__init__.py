"""A model as a functional mock-up unit of FMI 2.0: the C export, wrapper.c around it, and a description."""

from .archive import to_fmu

__all__ = ["to_fmu"]
