site_name: jaxobc
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another host
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - concepts.md
  - priors.md
  - knowledge.md
  - models.md
  - counts.md
  - gaps.md
  - transfer.md
  - errors.md
  - roc.md
  - planning.md
  - gradients.md
  - tuning.md
  - studies.md
  - truths.md
  - sweeps.md
  - plots.md
  - real-data.md
  - estimator-method.md
  - your-own-family.md
  - limits.md
  - upgrading.md
  - performance.md
  - gpu.md
  - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_toc_entry: false
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
