"""Jobs from file to file: a cluster, a lease and a commit around the pipeline."""
