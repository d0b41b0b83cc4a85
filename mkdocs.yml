# `mkdocs serve` shows the manual in a browser, and `mkdocs build` writes it to site/.
site_name: gazeprep
site_description: Turn raw gaze datasets into verified Zarr stores, and train on them.
strict: true
use_directory_urls: false  # so that the built pages also open from disk

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Crops and normalization: views.md
  - Guides:
      - guides/build.md
      - guides/recut.md
      - guides/train.md
      - guides/score.md
      - guides/share.md
      - guides/own-recordings.md
      - guides/deploy.md
      - guides/eye-contact.md
      - guides/experiments.md
      - guides/clusters.md
      - guides/gpus.md
  - Performance: performance.md
  - Extending:
      - architecture.md
      - adding-a-dataset.md
  - Reference:
      - reference/conventions.md
      - reference/datasets.md
      - reference/readers.md
      - reference/tables.md
      - reference/store.md
      - reference/cache.md
      - reference/detection.md
      - reference/loading.md
      - reference/exports.md
      - reference/synthetic.md
      - reference/network.md
      - reference/cli.md
      - reference/api.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would load them from Google
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]

markdown_extensions:
  - admonition  # for the Note and Example sections of docstrings
  - pymdownx.magiclink
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

hooks: [scripts/manual/pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/manual/docstrings.py]
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem|iter)__$"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
