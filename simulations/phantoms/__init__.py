"""Synthetic chest CTs, for the demo, tests and benchmarks. They resemble no patient."""

from .cohort import write_demo_cohort
from .dicom import write_dicom_series
from .phantom import CLASSES, Phantom, Scanner, chest_phantom

__all__ = [
    "CLASSES",
    "Phantom",
    "Scanner",
    "chest_phantom",
    "write_demo_cohort",
    "write_dicom_series",
]
