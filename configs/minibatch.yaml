# For graphs whose activations do not fit: the features are filtered once, and an MLP trains on
# batches of nodes. It is another model than that of files.yaml, and learns no filter.
format_version: 1
patience: 20
trainer:
  max_epochs: 100
data:
  class_path: dfnets.data.Files
  init_args:
    graph_columns: false  # they are made in memory
model:
  architecture: prefiltered
  hidden_channels: [128]
  filter: {kind: first_order, contraction: 0.85}
  steps: 3
  stages: 2
  batch_size: 1024
  dropout: 0.5
  input_dropout: 0.2
  input_dropout_from: 100
  learning_rate: 0.003
  weight_decay: 0.0005
