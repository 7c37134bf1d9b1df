"""The built-in lung segmenter: thresholds and morphology, with no weights."""

from .lungs import LEFT, RIGHT, VERSION, segment_lungs

__all__ = ["LEFT", "RIGHT", "VERSION", "segment_lungs"]
