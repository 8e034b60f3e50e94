"""Sorts a series' frames into volumes. Nothing is ever resampled."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..formats.geometry import LPS_TO_RAS, directions
from ..limits import check_shape
from .frames import Frame

SAME_PLACE_MM = 0.02
SAME_DIRECTION = 0.002  # scanners round direction cosines differently from slice to slice
EVEN_SPACING = 0.05  # of a slice; positions are often rounded to 0.1 mm
MAX_PHASES = 8  # a CT that passes one place more often is a time series
UNEVEN = "slices are missing or unevenly spaced"


@dataclass(frozen=True)
class Stack:
    name: str  # tells the stacks of one series apart, and stays the same as the series grows
    volumes: list[list[Frame]]  # by time, then by place along the normal

    @property
    def frames(self) -> list[Frame]:
        return [frame for volume in self.volumes for frame in volume]

    @cached_property
    def affine(self) -> np.ndarray:
        """The transform from (column, row, slice) to RAS mm. A tilted gantry shows as shear."""
        slices = self.volumes[0]
        first, steps = slices[0], np.diff([frame.position for frame in slices], axis=0)
        if not steps.size:
            step = first.normal * first.thickness
        else:  # with slices missing, the usual step is right for more of them than the mean
            step = np.median(steps, 0) if UNEVEN in self.flaws else steps.mean(0)
        affine = np.eye(4)
        affine[:3] = np.transpose([*first.steps, step, first.position])
        return LPS_TO_RAS @ affine

    @cached_property
    def places(self) -> list[float]:
        """Where each slice lies, in the affine's slice steps. Empty if they are evenly spaced."""
        if UNEVEN not in self.flaws:
            return []
        slices = self.volumes[0]
        depths = np.array([frame.position for frame in slices]) @ slices[0].normal
        return np.round((depths - depths[0]) / np.median(np.diff(depths)), 3).tolist()

    @cached_property
    def flaws(self) -> list[str]:
        """Ways in which the voxels do not lie on a plain grid."""
        slices = self.volumes[0]
        if len(slices) < 2:
            return []
        steps = np.diff([frame.position for frame in slices], axis=0)
        gaps = steps @ slices[0].normal
        flaws = []
        if np.ptp(gaps) > max(EVEN_SPACING * gaps.mean(), 0.11):
            flaws.append(UNEVEN)
        if gaps.sum() < 0.9999 * np.linalg.norm(steps.sum(0)):
            flaws.append("gantry tilt")
        return flaws

    @property
    def padding(self) -> list[float]:
        """The lowest and highest scaled value of the padding. Empty if it has none."""
        first = self.volumes[0][0]
        ends = [float(np.float32(n * first.slope + first.intercept)) for n in first.padding]
        return [min(ends), max(ends)] if ends else []

    def without_pixels(self) -> "Stack":
        none = np.empty((0, 0))
        return Stack(self.name, [[replace(f, pixels=none) for f in own] for own in self.volumes])

    def voxels(self) -> np.ndarray:
        """Scaled values, as 16-bit integers where those hold them, else as float32."""
        frames = self.frames
        shape = (*frames[0].pixels.shape[::-1], len(self.volumes[0]), len(self.volumes))
        check_shape(shape)
        voxels = np.empty(shape, _smallest_type(frames), order="F")
        # In memory they already run as RAS+ does, which spares axial series a second copy.
        voxels = voxels[tuple(slice(None, None, int(sign)) for sign in directions(self.affine))]
        for plane, frame in zip(itertools.chain(*voxels.T), frames, strict=True):
            if frame.slope == 1 and voxels.dtype.kind != "f":
                plane[:] = frame.pixels  # both steps may wrap around, but their result fits
                plane += np.array(int(frame.intercept)).astype(voxels.dtype)
            else:
                plane[:] = frame.pixels * np.float64(frame.slope) + np.float64(frame.intercept)
        return voxels if len(self.volumes) > 1 else voxels[..., 0]


def _smallest_type(frames: list[Frame]) -> type[np.number]:
    if all(f.pixels.dtype.kind in "iu" and f.slope % 1 == f.intercept % 1 == 0 for f in frames):
        ends = [
            float(v) * f.slope + f.intercept
            for f in frames
            for v in (f.pixels.min(), f.pixels.max())
        ]
        for kind in (np.int16, np.uint16):
            if np.iinfo(kind).min <= min(ends) and max(ends) <= np.iinfo(kind).max:
                return kind
    return np.float32


def build_stacks(instances: Iterable[list[Frame]], modality: str) -> list[Stack]:
    """Splits by contrast, plane and phase. Instances come oldest first."""
    stacks: dict[tuple[tuple[str, int], ...], Stack] = {}
    for version, frames in enumerate(_versions(instances)):
        taken: dict[str, int] = defaultdict(int)
        for alike in _grouped(frames, lambda f: (f.contrast, f.localizer, f.pixels.shape)):
            for plane in _planes(alike):
                for volumes in _volumes(plane, modality):
                    name = " ".join(filter(None, plane[0].contrast))
                    taken[name] += 1
                    name += f" part {taken[name]}" * (taken[name] > 1)
                    name += f" version {version + 1}" * (version > 0)
                    content = tuple((f.sop_uid, f.content) for volume in volumes for f in volume)
                    key = (*content, ("frame", volumes[0][0].number))
                    stacks.setdefault(key, Stack(name.strip(), volumes))
    return list(stacks.values())


def _versions(instances: Iterable[list[Frame]]) -> Iterator[list[Frame]]:
    """Yields the series' frames, once for each version of it.

    A repeated instance counts once. One UID on other pixels gives another version.
    """
    by_uid: dict[Hashable, dict[int, list[Frame]]] = defaultdict(dict)
    for frames in instances:
        # With the place in the key, a series whose slices were all given one UID stays whole.
        by_uid[frames[0].sop_uid, *(round(mm, 1) for mm in frames[0].position.tolist())][
            frames[0].content
        ] = frames
    rivals = [list(contents.values()) for contents in by_uid.values()]
    for version in range(max(map(len, rivals), default=0)):
        frames = [f for rival in rivals for f in rival[min(version, len(rival) - 1)]]
        yield sorted(frames, key=lambda frame: (frame.time_order, frame.sop_uid))


def _grouped(frames: list[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _planes(frames: list[Frame]) -> list[list[Frame]]:
    """Groups of parallel frames with one pixel size."""
    planes = []
    steps = np.array([frame.steps.ravel() for frame in frames])
    left = np.arange(len(frames))
    while left.size:
        first = steps[left[0]]
        alike = np.abs(steps[left] - first).max(1) <= SAME_DIRECTION * np.abs(first).max()
        planes.append([frames[n] for n in left[alike]])
        left = left[~alike]
    return planes


def _volumes(frames: list[Frame], modality: str) -> Iterator[list[list[Frame]]]:
    """Sorts parallel frames into volumes.

    Frames that share places make a time series, or for CT a scan for each phase.
    """
    normal = frames[0].normal
    passes = _grouped(frames, lambda frame: frame.acquisition)
    if modality == "CT" and 1 < len(passes) <= MAX_PHASES and _overlapping(passes, normal):
        for one_pass in passes:
            yield from _volumes(one_pass, modality)
        return
    depths = np.array([frame.position for frame in frames]) @ normal
    order = np.argsort(depths, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) > SAME_PLACE_MM) + 1)
    held = _once([[frames[n] for n in sorted(place)] for place in places])
    layers = [list(filter(None, layer)) for layer in itertools.zip_longest(*held)]
    if modality == "CT" and len(layers) <= MAX_PHASES:
        yield from ([layer] for layer in layers)
    else:
        yield from (list(equal) for _, equal in itertools.groupby(layers, len))


def _once(places: list[list[Frame]]) -> list[list[Frame]]:
    """Drops the slices that were stored again under new UIDs.

    Equal slices may also be blank ones of a time series, so they go only if that evens the places.
    """
    unique = [list({(f.content, f.number): f for f in own[::-1]}.values()) for own in places]
    if len(set(map(len, unique))) > 1:
        return places
    return [sorted(own, key=lambda frame: (frame.time_order, frame.sop_uid)) for own in unique]


def _overlapping(passes: list[list[Frame]], normal: np.ndarray) -> bool:
    """Whether the passes are phases of a CT.

    Phases cover the same stretch of the body; the steps of a sequential scan do not.
    """
    depths = [[frame.position @ normal for frame in one_pass] for one_pass in passes]
    spans = sorted((min(d), max(d)) for d in depths)
    return any(
        later[0] < earlier[1] - SAME_PLACE_MM for earlier, later in itertools.pairwise(spans)
    )
