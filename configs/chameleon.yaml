# Two layers with the first-order low-pass, and a linear head.
format_version: 1
patience: 40
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: chameleon_filtered
    normalize_features: false
model:
  hidden_channels: [64, 64]
  filter: {kind: first_order, contraction: 0.516}
  steps: 3
  tie_weights: true
  dropout: 0.79
  input_dropout: 0.346
  learning_rate: 0.021
  weight_decay: 0.00327
search:
  model.hidden_channels: [[64], [64, 64]]
  model.dropout: {low: 0.2, high: 0.8}
  model.input_dropout: {low: 0.0, high: 0.7}
  model.learning_rate: {low: 0.003, high: 0.03, log: true}
  model.weight_decay: {low: 1.00e-05, high: 0.01, log: true}
  data.normalize_features: [true, false]
  model.tie_weights: [true, false]
  model.filter.contraction: {low: 0.1, high: 0.9}
