"""What runs a pass: this process, a lazy Dask graph, or a cluster."""
