"""The identity method for CT."""
