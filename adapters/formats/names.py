"""What a file's name says. Apart from the readers, which take half a second to import."""

NIFTI_SUFFIXES = (".nii", ".nii.gz")


def is_nifti(name: str) -> bool:
    return name.lower().endswith(NIFTI_SUFFIXES)


def stem_of(name: str) -> str:
    return name[: name.lower().rindex(".nii")]
