"""Worker processes and Dask."""
