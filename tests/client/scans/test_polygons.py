import numpy as np
from fedlung.client.scans.polygons import filled
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from numpy.testing import assert_array_equal


@given(seed=st.integers(0, 9999), corners=st.integers(3, 12), count=st.integers(1, 3))
def test_filling_agrees_with_matplotlib(seed, corners, count):
    polygons = list(np.random.default_rng(seed).uniform(-5, 25, (count, corners, 2)).round(4))
    centres = np.indices((17, 20))[::-1].reshape(2, -1).T
    inside = sum(Path(polygon).contains_points(centres).astype(int) for polygon in polygons) % 2
    assert_array_equal(filled(polygons, 20, 17), inside.reshape(17, 20))


def test_an_outline_through_pixel_centres_keeps_its_area():
    square = np.array([(1, 1), (5, 1), (5, 4), (1, 4)]) + np.array([[1e-9], [-1e-9]] * 2)
    assert filled([square], 8, 8).sum() == 12
