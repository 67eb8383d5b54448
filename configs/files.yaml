# One recipe for any graph: an MLP with residual blocks, each of which learns how to weigh a node
# and its neighbours in each channel. They start switched off, so the graph is used only as far as
# it helps. Boosted trees on the graph columns then get the share that validates best.
format_version: 1
patience: 50
monitor: by_data
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Files
model:
  architecture: residual
  activate_embedding: true
  hidden_channels: [64, 64, 64, 64]
  filter: {kind: first_order, contraction: 0.6}
  learnable_filter: per_channel
  steps: 1
  dropout: 0.5
  input_dropout: 0.6
  input_dropout_from: 134  # 100, and the graph columns of a plain edge list
  learning_rate: 0.007
  weight_decay: 0.001
  trees: true
  log_targets: auto
search:
  model.hidden_channels: [[64], [64, 64], [64, 64, 64, 64]]
  model.steps: [1, 2, 4]
  model.dropout: {low: 0.1, high: 0.7}
  model.input_dropout: {low: 0.0, high: 0.8}
  model.weight_decay: {low: 1.0e-05, high: 0.01, log: true}
