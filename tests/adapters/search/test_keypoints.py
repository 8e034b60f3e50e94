import numpy as np
import pytest

from dejascan.adapters.search.keypoints import add_keypoints, empty_keypoint_index, overlaps


@pytest.mark.parametrize("count", [1, 3, 200])
def test_every_scan_overlaps_itself_wholly_and_no_other(count):
    rng = np.random.default_rng(0)
    scans = [rng.random((40 + n, 64)).argsort().astype(np.uint8).tobytes() for n in range(count)]
    add_keypoints(index := empty_keypoint_index(scans, count), scans, range(7, 7 + count))
    found = overlaps([index], scans, [()] * count)
    assert [(list(ids), list(own)) for ids, own in found] == [([7 + n], [1]) for n in range(count)]
