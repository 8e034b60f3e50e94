import random
from datetime import date
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dejascan.adapters.network import listing as listing_module
from dejascan.adapters.network.listing import UNDATED, StudyListing, list_series
from dejascan.adapters.network.pacs import RefusedError


class CappedPacs:
    """Matches as PS3.4 C.2.2.2 says, and cuts each answer without a word."""

    def __init__(self, rows, cap):
        self.rows, self.cap, self.queries = rows, cap, 0

    def find(self, level, query):
        self.queries += 1
        wanted = {key: value for key, value in query.items() if value}
        found = [
            r for r in self.rows if all(matches(k, r.get(k, ""), v) for k, v in wanted.items())
        ]
        return [{key: row.get(key, "") for key in query} for row in found[: self.cap]]


def matches(key, value, wanted):
    if key in ("StudyDate", "StudyTime"):
        low, high = wanted.split("-")
        return bool(value) and low <= value <= (high or "9" * 20)
    return fnmatchcase(value, wanted)


def studies(seed, count, days, times):
    rng = random.Random(seed)
    return [
        {
            "StudyInstanceUID": f"1.{n}",
            "PatientID": f"P{n * 7}",
            "StudyDate": rng.choice(days),
            "StudyTime": rng.choice(times),
        }
        for n in range(count)
    ]


@given(
    st.integers(0, 1000),
    st.integers(0, 60),
    st.integers(5, 30),
    st.lists(st.sampled_from(["20191231", "20200101", "20200229", "20260105", ""]), min_size=1),
    st.lists(st.sampled_from(["000000", "120000", "120000.5", "235959", ""]), min_size=1),
)
def test_every_study_is_found_whatever_the_cap(seed, count, cap, days, times):
    listing = StudyListing(CappedPacs(studies(seed, count, days, times), cap), None, None)
    assert len(listing.studies) == count
    assert not listing.problems


def test_an_uncapped_pacs_is_asked_little_and_dates_are_kept_to():
    days = [f"2020{month:02}01" for month in range(1, 13)]
    pacs = CappedPacs(studies(0, 500, days, ["120000"]), 9999)
    listing = StudyListing(pacs, date(2020, 3, 1), date(2020, 8, 31))
    assert {study["StudyDate"] for study in listing.studies} == set(days[2:8])
    assert pacs.queries == 4


def test_what_cannot_be_split_is_owned_up_to():
    rows = [row | {"PatientID": "P"} for row in studies(0, 30, ["20200101"], ["120000"])]
    rows += [{"StudyInstanceUID": "2", "PatientID": "Q", "StudyDate": "20210101"}]
    assert "could not be split" in StudyListing(CappedPacs(rows, 10), None, None).problems[0]


def test_a_study_s_series_are_found_past_the_cap():
    rows = [
        {"StudyInstanceUID": "1", "SeriesInstanceUID": f"1.{n}", "SeriesNumber": f"{n}01"}
        for n in range(1, 15)
    ]
    found, complete = list_series(CappedPacs(rows, 10), {"StudyInstanceUID": "1"}, 14)
    assert (len(found), complete) == (14, True)


class RefusingPacs(CappedPacs):
    """Refuses whatever would match more than its cap, and queries by the keys that it lacks."""

    def __init__(self, rows, cap, lacks=()):
        super().__init__(rows, 10**6)
        self.most, self.lacks = cap, lacks

    def find(self, level, query):
        rows = super().find(level, query)
        if len(rows) > self.most or any(query.get(key) for key in self.lacks):
            raise RefusedError
        return rows


@given(
    st.integers(0, 60),
    st.lists(st.sampled_from(["19000101", "20200229", "20260105", ""]), min_size=1),
    st.lists(st.sampled_from(["000000", "120000.5", "235959", ""]), min_size=1),
    st.sets(st.sampled_from(["StudyTime", "PatientID"])),
)
def test_a_refusing_pacs_is_listed_whole_or_that_is_said(count, days, times, lacks):
    listing = StudyListing(RefusingPacs(studies(count, count, days, times), 10, lacks), None, None)
    if "PatientID" in lacks:
        assert len(listing.studies) == count or listing.problems
    else:
        assert (len(listing.studies), listing.problems) == (count, [])


def test_a_pacs_that_refuses_everything_is_asked_twice():
    with pytest.raises(RefusedError):
        StudyListing(pacs := RefusingPacs([], -1), None, None)
    assert pacs.queries == 2


def test_undated_studies_behind_a_cap_are_owned_up_to_in_a_large_archive(monkeypatch):
    monkeypatch.setattr(listing_module, "SMALL_ARCHIVE", 20)
    rows = studies(0, 40, [f"2020{month:02}01" for month in range(1, 13)], ["120000"])
    hidden = {"StudyInstanceUID": "2", "PatientID": "Q"}
    assert StudyListing(CappedPacs([*rows, hidden], 10), None, None).problems == [UNDATED]
