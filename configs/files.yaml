# One recipe for any graph: two residual blocks that learn a filter for each channel. The blocks
# start switched off, so the graph is used only as far as it helps.
format_version: 1
patience: 100
trainer:
  max_epochs: 400
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Files
model:
  architecture: residual
  hidden_channels: [64, 64]
  filter: {kind: first_order, contraction: 0.85}
  learnable_filter: per_channel
  steps: 4
  tie_weights: true
  dropout: 0.5
  input_dropout: 0.6
  input_dropout_from: 100
  learning_rate: 0.01
  weight_decay: 0.002
search:
  model.hidden_channels: [[64], [64, 64], [64, 64, 64, 64]]
  model.dropout: {low: 0.1, high: 0.7}
  model.input_dropout: {low: 0.0, high: 0.8}
  model.weight_decay: {low: 1.0e-05, high: 0.01, log: true}
