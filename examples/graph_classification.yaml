format_version: 1
trainer:
  max_epochs: 60
  enable_progress_bar: false
data:
  class_path: examples.graph_classification.Molecules
model:
  class_path: examples.graph_classification.GraphClassifier
