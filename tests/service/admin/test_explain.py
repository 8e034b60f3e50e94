from dataclasses import replace

import numpy as np

from dejascan.adapters.formats.nifti import read_nifti
from dejascan.service.admin.explain import explain
from support import flagged, manifest


def test_two_regions_of_one_record_are_no_case_and_not_called_clean(
    tmp_path, workspace, audited, real_data
):
    chest = read_nifti(real_data / "body" / "tcia_chest" / "R01-001_CT.nii.gz")
    halves = (replace(chest, voxels=part) for part in np.array_split(chest.voxels, 2, axis=2))
    assert flagged(audited(manifest(tmp_path, [("d", "A", half) for half in halves]))) == []
    assert explain(workspace, "A")[0].endswith(
        "cannot tell whether scan 2 is the same person, as they show too little of the same anatomy"
    )
