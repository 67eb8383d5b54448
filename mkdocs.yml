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
  - Walk-throughs:
      - Train from a config: walkthroughs/train.md
      - Recommend artists: walkthroughs/recommend.md
      - Predict links: walkthroughs/links.md
  - Manual:
      - Your own files: files.md
      - Training: training.md
      - Scores and trust: scores.md
      - Recommending: recommending.md
      - Predicting links: links.md
      - With PyG: pyg.md
      - The op: op.md
      - Filters: filters.md
      - Layers: layers.md
      - Your own parts: extending.md
      - Large graphs: scale.md
      - CUDA: cuda.md
  - Results:
      - Speed: speed.md
      - Large graphs: memory.md
      - Accuracy: accuracy.md
      - The paper: paper.md
      - Its symbols: symbols.md
  - Reference:
      - reference/ops.md
      - reference/graph.md
      - reference/filters.md
      - reference/nn.md
      - reference/pyg.md
      - reference/extending.md
      - reference/scale.md
      - reference/recommend.md
      - reference/data.md
      - reference/training.md
      - reference/predict.md
      - reference/experiments.md
      - reference/cli.md
      - reference/baselines.md
  - Contributing:
      - Architecture: architecture.md
      - The kernel: kernel.md
