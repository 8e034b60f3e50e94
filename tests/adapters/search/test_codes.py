import numpy as np

from dejascan.adapters.search.codes import LISTS_SEARCHED, add_codes, empty_code_index, near_codes


def test_divided_codes_give_what_exhaustive_search_does():
    rng = np.random.default_rng(0)
    families = rng.random((40, 1, 4096)) < 0.5
    spreads = rng.uniform(0.008, 0.03, (40, 1, 1))  # from nearly all matching to nearly none
    rows = np.concatenate(
        [
            np.packbits(f ^ (rng.random((500, 4096)) < s), 1)
            for f, s in zip(families, spreads, strict=True)
        ]
    )
    codes = [row.tobytes() for row in rows]
    add_codes(index := empty_code_index(codes, len(codes)), codes, range(len(codes)))
    assert index.nlist > LISTS_SEARCHED
    for row, (ids, _) in zip(rows[::500], near_codes([index], codes[::500], 500), strict=True):
        assert set(ids) == set(np.flatnonzero(np.bitwise_count(rows ^ row).sum(1) <= 100))
