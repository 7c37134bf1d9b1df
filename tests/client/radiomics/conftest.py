import warnings

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage


@pytest.fixture(scope="session")
def radiomics():
    """The real pyradiomics, as the oracle."""
    library = pytest.importorskip("radiomics.featureextractor", reason="pyradiomics is absent")
    pytest.importorskip("radiomics").setVerbosity(50)
    return library


@pytest.fixture(scope="session")
def oracle(radiomics):
    """pyradiomics' features for a parameter file or its content."""

    def features(image, mask, parameters):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = radiomics.RadiomicsFeatureExtractor(parameters).execute(image, mask)
        return {name: float(v) for name, v in found.items() if not name.startswith("diagnostics")}

    return features


@pytest.fixture(scope="session")
def assert_same():
    def check(ours, theirs):
        assert list(ours) == list(theirs)
        # The absolute part covers values that are zero but for rounding.
        assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-10)

    return check


@pytest.fixture(scope="session")
def placed():
    """Arrays as images that share a geometry."""

    def images(*arrays, spacing=(1, 1, 1), origin=(0, 0, 0), direction=None):
        made = [sitk.GetImageFromArray(a.astype("u1") if a.dtype == bool else a) for a in arrays]
        for image in made:
            image.SetSpacing([float(step) for step in spacing[: image.GetDimension()]])
            image.SetOrigin([float(at) for at in origin[: image.GetDimension()]])
            if direction is not None:
                image.SetDirection(np.ravel(direction).tolist())
        return made

    return images


@pytest.fixture
def lump():
    """A synthetic int16 texture, and a region with holes in it."""
    rng = np.random.default_rng(0)
    shape = (15, 22, 25)
    scan = (ndimage.gaussian_filter(rng.normal(0, 400, shape), 0.8) - 700).astype(np.int16)
    z, y, x = np.indices(shape)
    return scan, ((z - 7) ** 2 * 2 + (y - 10) ** 2 + (x - 13) ** 2 < 50) & (rng.random(shape) > 0.1)
