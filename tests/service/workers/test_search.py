import os
from functools import partial

import numpy as np
import pytest

from dejascan.adapters.search.segment import Entry, as_vectors, write_segment
from dejascan.models.head.method import HeadMri, mirrored
from dejascan.models.types import Matcher
from dejascan.service.workers.search import Query, SearchJob

ALL = 10**9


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


def searcher(folder, *parts, gate=0.28):
    """Searches an index with one segment for each part."""
    folders = [folder / os.fsdecode(b"caf\xe9 %d" % n) for n in range(len(parts))]
    for own, part in zip(folders, parts, strict=True):
        write_segment(own, [part[:2], part[2:]], part, len(part), [HeadMri()])
    job = partial(SearchJob, folders, [HeadMri(gate)], "cpu", threads=len(parts))
    return lambda *queries, last=ALL: job(last)([Query(*query) for query in queries])


@pytest.mark.parametrize("count", [3, 300, 4400])  # one list, some, and enough to need the graph
def test_each_matcher_finds_its_match(tmp_path, count):
    rng = np.random.default_rng(0)
    entries = [entry(n, rng) for n in range(1, count + 1)]
    flipped = {"head": mirrored(np.frombuffer(entries[1].embeddings["head"], "<f4")).tobytes()}
    query = Entry(
        0, with_bits_flipped(entries[0].code, 100), flipped, entries[2].descriptors[: 20 * 64]
    )
    too_far = Entry(0, with_bits_flipped(entries[0].code, 101), {}, b"")
    search = searcher(tmp_path, entries)
    nothing, found, ignoring = search((too_far, ()), (query, ()), (query, {1, 2, 3}))
    assert found == {Matcher.COPY_CODE: [1], Matcher.EMBEDDING: [2], Matcher.KEYPOINTS: [3]}
    assert not any(nothing.values()) and not any(ignoring.values())


def test_several_segments_answer_as_one_does(tmp_path):
    rng = np.random.default_rng(0)
    entries = [entry(n, rng) for n in range(12)]
    mixed = b"".join(e.descriptors[: (5 + e.id) * 64] for e in entries)
    queries = [(Entry(99, e.code, e.embeddings, mixed), ()) for e in entries]
    whole = searcher(tmp_path / "one", entries, gate=0.02)(*queries)
    assert whole[0][Matcher.KEYPOINTS] == list(range(12))[::-1]
    assert searcher(tmp_path / "two", entries[1::2], entries[::2], gate=0.02)(*queries) == whole


def test_embeddings_in_8_bits_give_the_exact_neighbours_up_to_the_last_id(tmp_path):
    rng = np.random.default_rng(0)
    entries = [Entry(n, bytes(512), entry(n, rng).embeddings, b"") for n in range(5000)]
    vectors = as_vectors(e.embeddings["head"] for e in entries)
    exact = np.maximum(vectors @ vectors[7], vectors @ mirrored(vectors[7]))[:4501]
    (found,) = searcher(tmp_path, entries, gate=0.07)((entries[7], ()), last=4500)
    sure, possible = (set(np.flatnonzero(exact > gate)) for gate in (0.0715, 0.0685))
    assert len(sure) > 50 and sure <= set(found[Matcher.EMBEDDING]) <= possible


def test_neighbours_are_limited_to_500(tmp_path):
    one = entry(0, np.random.default_rng(0))
    search = searcher(tmp_path, [Entry(n, one.code, one.embeddings, b"") for n in range(700)])
    assert len(search((one, ()))[0][Matcher.EMBEDDING]) == 500


def test_a_spared_scan_s_keypoints_are_searched_only_beside_a_sure_match(tmp_path):
    a, b, other = (entry(n, np.random.default_rng(n)) for n in (1, 2, 3))
    unlike, alike = (Entry(9, other.code, own.embeddings, b.descriptors) for own in (other, a))
    found = searcher(tmp_path, [a, b])((unlike, (), True), (alike, (), True), (alike, {1}, True))
    assert [own[Matcher.KEYPOINTS] for own in found] == [[], [2], []]
