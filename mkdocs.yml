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
  - tutorial.md
  - Analyse data:
      - real-data.md
      - models.md
      - priors.md
      - tuning.md
      - knowledge.md
      - counts.md
      - gaps.md
      - labels.md
      - transfer.md
      - errors.md
      - roc.md
      - planning.md
  - Simulate:
      - studies.md
      - truths.md
      - sweeps.md
  - Work in JAX:
      - gradients.md
      - networks.md
      - any-posterior.md
      - your-own-family.md
      - performance.md
      - gpu.md
  - Understand:
      - concepts.md
      - glossary.md
      - estimator-method.md
      - architecture.md
  - Look up:
      - reference.md
      - limits.md
      - upgrading.md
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
