from dataclasses import replace

import numpy as np
import pytest

from dejascan.adapters.search.codes import LISTS_SEARCHED, CodeIndex, code_centroids
from dejascan.adapters.search.index import Centroids, Entry, Index
from dejascan.models.head.method import HeadMri, mirrored
from dejascan.models.types import Matcher


def entry(number, rng):
    embedding = rng.standard_normal(HeadMri.embedding_size).astype("<f4")
    ranks = rng.random((80, 64)).argsort().astype(np.uint8)
    return Entry(
        number,
        rng.bytes(512),
        {"head": (embedding / np.linalg.norm(embedding)).tobytes()},
        ranks.tobytes(),
    )


def with_bits_flipped(code, count):
    bits = np.unpackbits(np.frombuffer(code, np.uint8))
    bits[np.random.default_rng(0).permutation(4096)[:count]] ^= 1
    return np.packbits(bits).tobytes()


def index_of(entries):
    (index := Index(Centroids.of(entries, len(entries), ()), [HeadMri(0.28)])).add(entries)
    return index


@pytest.mark.parametrize("count", [3, 300, 4400])  # one list, some, and enough to need the graph
def test_each_matcher_finds_its_match(count):
    rng = np.random.default_rng(0)
    entries = [entry(n, rng) for n in range(1, count + 1)]
    index = index_of(entries)
    flipped = {"head": mirrored(np.frombuffer(entries[1].embeddings["head"], "<f4")).tobytes()}
    query = Entry(
        0, with_bits_flipped(entries[0].code, 100), flipped, entries[2].descriptors[: 20 * 64]
    )
    too_far = Entry(0, with_bits_flipped(entries[0].code, 101), {}, b"")
    nothing, found, ignoring = index.search([too_far, query, query], [set(), set(), {1, 2, 3}])
    ids = {route: [n for n, _ in neighbours] for route, neighbours in found.items()}
    assert ids == {Matcher.COPY_CODE: [1], Matcher.EMBEDDING: [2], Matcher.KEYPOINTS: [3]}
    assert found[Matcher.KEYPOINTS][0][1] == 20 / 80
    assert not any(nothing.values()) and not any(ignoring.values())


def test_an_index_filled_from_stored_assignments_answers_the_same():
    rng = np.random.default_rng(0)
    entries = [entry(n, rng) for n in range(200)]
    first, second = (Index(Centroids.of(entries, 200, ()), [HeadMri(0.1)]) for _ in range(2))
    assignments = first.add(entries)
    assert second.add([replace(e, assignments=assignments[e.id]) for e in entries]) == {}
    answers = [index.search(entries[:9], [set()] * 9) for index in (first, second)]
    assert answers[0] == answers[1]
    assert [found[Matcher.KEYPOINTS] for found in answers[0]] == [[(n, 1)] for n in range(9)]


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
    centres = code_centroids(codes, len(codes))
    assert len(centres) // 512 > LISTS_SEARCHED
    (index := CodeIndex(centres)).add(codes, np.arange(len(codes)))
    for row, (ids, _) in zip(rows[::500], index.search(codes[::500], 500), strict=True):
        assert set(ids) == set(np.flatnonzero(np.bitwise_count(rows ^ row).sum(1) <= 100))


def test_neighbours_are_limited_to_500():
    one = entry(0, np.random.default_rng(0))
    index = index_of([Entry(n, one.code, one.embeddings, b"") for n in range(700)])
    assert len(index.search([one], [set()])[0][Matcher.EMBEDDING]) == 500
