import numpy as np

from dejascan.adapters.index import Entry, Index
from dejascan.models.fingerprint import EMBEDDING_SIZE, mirrored
from dejascan.models.words import Route


def entry(number, rng):
    embedding = rng.standard_normal(EMBEDDING_SIZE).astype("<f4")
    ranks = rng.random((80, 64)).argsort().astype(np.uint8)
    return Entry(
        number, rng.bytes(512), (embedding / np.linalg.norm(embedding)).tobytes(), ranks.tobytes()
    )


def with_bits_flipped(code, count):
    bits = np.unpackbits(np.frombuffer(code, np.uint8))
    bits[np.random.default_rng(0).permutation(4096)[:count]] ^= 1
    return np.packbits(bits).tobytes()


def test_each_route_finds_its_match_as_the_index_grows():
    rng, index = np.random.default_rng(0), Index()
    entries = [entry(n, rng) for n in range(1, 301)]
    for start in range(0, 300, 20):
        index.add(entries[start : start + 20])
        flipped = mirrored(np.frombuffer(entries[1].embedding, "<f4")).tobytes()
        query = Entry(
            999, with_bits_flipped(entries[0].code, 100), flipped, entries[2].descriptors[: 20 * 64]
        )
        (found,) = index.search([query], [set()], 0.28)
        ids = {route: [n for n, _ in neighbours] for route, neighbours in found.items()}
        assert ids == {Route.COPY_CODE: [1], Route.EMBEDDING: [2], Route.KEYPOINTS: [3]}
    assert found[Route.KEYPOINTS][0][1] == 20 / 80
    assert not any(index.search([query], [{1, 2, 3}], 0.28)[0].values())
    too_far = Entry(999, with_bits_flipped(entries[0].code, 101), None, b"")
    assert not any(index.search([too_far], [set()], 0.28)[0].values())


def test_neighbours_are_limited_to_500():
    one, index = entry(0, np.random.default_rng(0)), Index()
    index.add([Entry(n, one.code, one.embedding, b"") for n in range(700)])
    assert len(index.search([one], [set()], 0.28)[0][Route.EMBEDDING]) == 500
