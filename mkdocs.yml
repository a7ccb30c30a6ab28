site_name: filler-dist
site_description: Imputation of missing values in data too large for one machine
use_directory_urls: false  # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another site
hooks:
  - docs/hooks.py
watch:
  - README.md
  - deploy
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
  absolute_links: warn

# The hook makes these paths relative to the repository's root.
nav:
  - Overview: README.md
  - docs/tutorial.md
  - How to:
      - docs/arrays.md
      - docs/grids.md
      - docs/daily.md
      - docs/xarray.md
      - docs/icechunk.md
      - docs/tables.md
      - docs/series.md
      - docs/imputer.md
      - docs/draws.md
      - docs/evaluation.md
      - docs/clusters.md
      - docs/jobs.md
  - Deployment:
      - deploy/README.md
      - deploy/slurm/README.md
      - deploy/kubernetes/README.md
      - deploy/compose/README.md
      - deploy/tls/README.md
  - Look up:
      - docs/methods.md
      - docs/guarantees.md
      - docs/reference.md
      - docs/benchmarks.md
      - benchmarks/paper/README.md
      - docs/internals.md
      - CHANGELOG.md
