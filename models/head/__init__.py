"""The identity method for head MRI."""
