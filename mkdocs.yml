site_name: tinygrad-forge
site_description: A lazy tensor library and compiler with tinygrad's API
site_dir: build/site
strict: true
use_directory_urls: false

theme:
  name: material
  font: false # the theme would load its fonts from another host
  features: [content.code.copy, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Start:
      - Home: index.md
      - quickstart.md
      - coming-from.md
  - Guides:
      - training.md
      - files.md
      - models.md
      - serving.md
      - onnx.md
      - export.md
      - symbolic.md
      - transforms.md
      - numerics.md
      - tile.md
      - devices.md
      - sharding.md
      - distributed.md
      - debugging.md
      - tuning.md
  - Reference:
      - semantics.md
      - limits.md
      - accuracy.md
      - performance.md
      - Benchmark table: performance-table.md
      - scaling.md
      - API:
          - reference/tensor.md
          - reference/tinygrad.md
          - reference/nn.md
          - reference/optim.md
          - reference/state.md
          - reference/models.md
          - reference/onnx.md
          - reference/tile.md
          - reference/distributed.md
          - reference/helpers.md
  - Internals:
      - internals.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [extra/docs/hooks.py]
watch: [tinygrad]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [extra.docs.extension]
            docstring_style: null
            members: false # extra/docs/hooks.py lists them
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            line_length: 80
