"""One case's way from its files to its features, by way of the cache."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from ..common.errors import FedlungError
from ..common.extraction import Extraction
from . import lesions, segmentation
from .cache import FeatureCache, Measured, cache_key, content_digest
from .radiomics import engine
from .resources import GB, MemoryBudget, usable_bytes, usable_cores
from .scans.masks import EmptyMask, read_mask
from .scans.reading import Scan, read_scan, require_hounsfield, source_files

if TYPE_CHECKING:
    from .features import ScanSource

VERSION = 1  # raise it whenever the same files can be read as another scan or mask
READING_COPIES = 3  # of a scan, that are in memory at once while it is read and masked
LESION_BYTES = 12  # a voxel, for the lesion views' masks and labels
# Any wider CT shows air, by which Hounsfield units are recognised; a crop may show none.
WIDEST_CROP = 150  # mm


class Extractor:
    """What the cases of one cohort share: settings, cache, cores and memory."""

    def __init__(
        self,
        settings: Extraction,
        cases: int,
        workers: int | None,
        memory_gb: float | None,
        admit: Callable[[int, dict[str, str | float]], bool] | None,
    ) -> None:
        self.cores = workers or usable_cores()
        self.stopped = threading.Event()
        self._settings = settings
        self._admit = admit or (lambda _index, _acquisition: True)
        self._unfinished = set(range(cases))
        self._budget = MemoryBudget(int(memory_gb * GB) if memory_gb else usable_bytes())
        self._cache = FeatureCache()

    def outcome(self, index: int, source: ScanSource) -> Measured | FedlungError:
        """The case's features, or whatever went wrong with it, which stops no other case."""
        try:
            return self._measured(index, source)
        except FedlungError as error:
            cause = str(error)
        except OSError as error:
            cause = f"{error.filename or source.scan}: cannot be read: {error.strerror or error}."
        except MemoryError:
            cause = "the memory ran out. Use fewer workers or a lower memory budget."
        except Exception as error:
            cause = f"unexpected {type(error).__name__}: {' '.join(str(error).split())}"
        finally:
            self._unfinished.discard(index)
        named = any(str(path) in cause for path in (source.scan, source.mask) if path)
        # A new error, since the caught one's traceback would keep the scan in memory.
        return FedlungError(cause if named else f"{source.scan}: {cause}")

    def _measured(self, index: int, source: ScanSource) -> Measured:
        scan_files = source_files(source.scan, source.series)
        mask_files = source_files(source.mask) if source.mask else []
        more_files = [source_files(path) if path else [] for path in self._more_masks(source)]
        files = list(chain(scan_files, mask_files, *more_files))
        stamps = _stamps(files)
        key = cache_key(
            {
                "scan": [content_digest(scan_files), source.series],
                "mask": [content_digest(mask_files), source.structure],
                "lesions": more_files and [lesions.VERSION, *map(content_digest, more_files)],
                "segmenter": None if source.mask else segmentation.VERSION,
                "settings": self._settings.model_dump(mode="json"),
                "code": [VERSION, engine.VERSION, sitk.Version.VersionString()],
            }
        )
        known = self._cache.load(key)
        if known and not self._admit(index, known.acquisition):
            return Measured({}, known.acquisition)
        if known and known.features:
            return known
        with self._budget.share() as claim:
            self._stop_if_asked()
            scan = read_scan(source.scan, source.series)
            wanted = known is not None or self._admit(index, scan.acquisition)
            features = self._features(scan, source, claim) if wanted else {}
        if stamps != _stamps(files):
            raise FedlungError("its files changed while they were read. Run it again.")
        measured = Measured(features, scan.acquisition)
        self._cache.store(key, measured)
        return measured

    def _features(
        self, scan: Scan, source: ScanSource, claim: Callable[[int], None]
    ) -> dict[str, float]:
        image = scan.image
        if source.mask is None or _is_whole_ct(scan):
            require_hounsfield(scan, source.scan)
        if source.mask is None:
            mask = segmentation.segment_lungs(image)
        else:
            mask = read_mask(source.mask, scan, source.structure)
        if self._settings.lesion_views:
            masks = _lesion_masks(mask, scan, self._more_masks(source))
            threads, need = self._allotment(image, mask)
            claim(need + LESION_BYTES * image.GetNumberOfPixels())
            return lesions.lesion_features(image, masks, self._settings, threads)
        threads, need = self._allotment(image, mask)
        claim(need)
        self._stop_if_asked()
        return engine.extract_features(image, mask, self._settings, threads)

    def _more_masks(self, source: ScanSource) -> list[Path | None]:
        if not self._settings.lesion_views:
            return []
        if source.lesion_mask is None:
            raise FedlungError(
                "for the lesion views it needs a 'lesion_mask' in a case list. "
                "Give an empty mask for lungs without a lesion."
            )
        return [source.lesion_mask, source.lobe_mask, source.segment_mask]

    def _allotment(self, image: sitk.Image, mask: sitk.Image) -> tuple[int, int]:
        """A case's threads, and the bytes that it needs with them."""
        scan_bytes, mask_bytes = (sitk.GetArrayViewFromImage(i).nbytes for i in (image, mask))

        @cache
        def need(threads: int) -> int:
            extracting = mask_bytes + engine.peak_bytes(image, mask, self._settings, threads)
            return max(READING_COPIES * scan_bytes, scan_bytes + extracting)

        # Cores that no other case can use, for want of cases or of memory, go to this one.
        abreast = min(self.cores, len(self._unfinished), self._budget.total // need(1))
        threads = self.cores // max(abreast, 1)
        while threads > 1 and need(threads) > self._budget.total:
            threads //= 2
        return threads, need(threads)

    def _stop_if_asked(self) -> None:
        if self.stopped.is_set():
            raise CancelledError


def _lesion_masks(lungs: sitk.Image, scan: Scan, paths: list[Path | None]) -> lesions.Masks:
    assert paths[0]
    try:
        found = read_mask(paths[0], scan)
    except EmptyMask:
        found = None
    return lesions.Masks(lungs, found, *(path and read_mask(path, scan) for path in paths[1:]))


def _stamps(files: Sequence[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def _is_whole_ct(scan: Scan) -> bool:
    width = scan.image.GetSize()[0] * scan.image.GetSpacing()[0]
    return scan.acquisition.get("modality") == "CT" and width > WIDEST_CROP
