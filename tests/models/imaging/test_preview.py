from dataclasses import replace

import numpy as np
import pytest

from dejascan.models.imaging.preview import make_preview
from dejascan.models.types import Units
from support import blob, changed, head

CT = changed(head(1), np.interp(head(1).voxels, [60, 200, 600, 900], [-1000, -80, 60, 900]))


@pytest.mark.parametrize(
    ("volume", "units"),
    [
        (CT, Units.HOUNSFIELD),
        (replace(CT, modality="CT"), Units.HOUNSFIELD),
        (replace(CT, modality="MR"), Units.ARBITRARY),
        (replace(changed(CT, CT.voxels.clip(-160, 240) + 160), modality="CT"), Units.ARBITRARY),
        (changed(CT, np.random.default_rng(0).uniform(-3142, 3142, (40, 40, 40))), Units.ARBITRARY),
        (head(1), Units.ARBITRARY),
    ],
    ids=["unlabelled CT", "CT", "labelled MR", "windowed CT", "phase image", "MR"],
)
def test_a_preview_keeps_the_modality_and_units(volume, units):
    preview = make_preview(volume)
    assert (preview.modality, preview.units) == (volume.modality, units)


@pytest.mark.parametrize("volume", [CT, blob(1)])
def test_its_levels_give_the_values_back(volume):
    volume = changed(volume, volume.voxels + np.random.default_rng(0).random(volume.voxels.shape))
    preview = make_preview(volume)
    errors = np.abs(preview.levels[preview.voxels] - volume.voxels)
    assert np.quantile(errors, 0.99) < 0.01 * np.ptp(volume.voxels)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_whose_range_overflows_still_give_a_preview():
    voxels = np.random.default_rng(0).choice(np.array([-3e38, 0, 3e38], "f"), (20, 20, 20))
    assert make_preview(changed(blob(1), voxels)).voxels.shape == (20, 20, 20)
