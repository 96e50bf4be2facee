"""What users hand in: the settings, tables as numbers, and class labels. A loaded model needs these, but no search."""

from .settings import SETTING_NAMES, RunOptions, Settings

__all__ = ["SETTING_NAMES", "RunOptions", "Settings"]
