"""Row-chunked Dask arrays: the only place that computes a graph."""
