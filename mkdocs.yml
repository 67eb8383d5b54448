site_name: dfnets
site_dir: build/site
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 1
            show_root_heading: true
            show_source: false
            show_labels: false
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: public
            members_order: [__all__, source]
nav:
  - Graph filters: index.md
  - Installing: install.md
  - On the command line:
      - From your files to predictions: files.md
      - Scores and trust: scores.md
      - Predicting links: links.md
      - Recommending: recommending.md
      - Training from a config: training.md
  - In Python:
      - Speed up a PyG model: pyg.md
      - Call the op: op.md
      - Filter signals: filters.md
      - Train in your own loop: layers.md
      - Your own parts: extending.md
      - Large graphs: scale.md
  - Results:
      - Speed: speed.md
      - Large graphs: memory.md
      - Accuracy: accuracy.md
      - The paper: paper.md
      - Its symbols: symbols.md
  - Reference:
      - reference/files.md
      - reference/scores.md
      - reference/links.md
      - reference/runs.md
      - reference/extending.md
      - reference/scale.md
      - CUDA: cuda.md
      - Modules:
          - reference/ops.md
          - reference/graph.md
          - reference/filters.md
          - reference/nn.md
          - reference/baselines.md
          - reference/pyg.md
          - reference/recommend.md
          - reference/data.md
          - reference/training.md
          - reference/predict.md
          - reference/experiments.md
          - reference/cli.md
  - Contributing:
      - Architecture: architecture.md
      - The kernel: kernel.md
