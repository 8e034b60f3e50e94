"""The workflow and its faces. Start reading at `pipeline.py`."""
