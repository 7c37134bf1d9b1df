"""A scan's lung mask, as a file."""

from pathlib import Path

from ...common.errors import FedlungError
from ...common.files import refuse_overwriting
from ..scans.masks import write_mask
from ..scans.reading import read_scan, require_hounsfield
from ..segmentation import segment_lungs


def segment(scan: Path | str, out: Path | str, *, series: str | None = None) -> Path:
    """Write the scan's lung mask on the scan's own grid: 1 for the right lung, 2 for the left."""

    scan, out = Path(scan), Path(out)
    refuse_overwriting(out, [scan])
    read = read_scan(scan, series)
    require_hounsfield(read, scan)
    try:
        lungs = segment_lungs(read.image)
    except FedlungError as error:
        raise FedlungError(f"{scan}: {error}") from None
    write_mask(lungs, out)
    return out
