from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dejascan.adapters.errors import UnreadableError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features.keypoints import NO_KEYPOINTS
from dejascan.models.fingerprint import Preview
from support import blob, head, loaded


@given(st.data())
def test_a_preview_comes_back_exactly(tmp_path_factory, data):
    voxels = data.draw(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3)))
    store = FingerprintStore(tmp_path_factory.mktemp("store"))
    store.save_preview(
        "key", preview := Preview(voxels, np.array([1.5, 2, 3]), np.array([4, 5, 6]))
    )
    np.testing.assert_equal(vars(store.preview("key")), vars(preview))


def assert_alike(read, written):
    if isinstance(written, dict):
        assert read.keys() == written.keys()
        for name in written:
            assert_alike(read[name], written[name])
    elif isinstance(written, np.ndarray):
        np.testing.assert_allclose(read, written, atol=1e-3, strict=True)
    else:
        assert read == written and isinstance(written, type(read))


@pytest.mark.parametrize("volume", [lambda: head(1), lambda: blob(1)], ids=["head", "other"])
def test_features_come_back_unless_a_bit_has_changed(tmp_path, volume):
    store, fingerprint = FingerprintStore(tmp_path), loaded(volume()).fingerprint
    fewer = replace(fingerprint.features, headerless_keypoints=NO_KEYPOINTS)
    for written in (fingerprint, replace(fingerprint, features=fewer)):
        store.save_fingerprint("key", written)
        assert_alike(asdict(store.fingerprint("key")), asdict(written))
    content = bytearray(store.path("key", "features").read_bytes())
    content[-100] ^= 1
    store.path("key", "features").write_bytes(content)
    with pytest.raises(UnreadableError):
        store.fingerprint("key")
