# Two layers with a designed low-pass of orders 3 and 2, and a linear head.
format_version: 1
patience: 40
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: squirrel_filtered
    normalize_features: true
model:
  hidden_channels: [64, 64]
  filter: {kind: low_pass, cutoff: 0.4, feedback_order: 3, feedforward_order: 2, steps: 3}
  steps: 3
  tie_weights: true
  dropout: 0.463
  input_dropout: 0.0638
  learning_rate: 0.00536
  weight_decay: 0.00103
search:
  model.hidden_channels: [[64], [64, 64]]
  model.dropout: {low: 0.2, high: 0.8}
  model.input_dropout: {low: 0.0, high: 0.7}
  model.learning_rate: {low: 0.003, high: 0.03, log: true}
  model.weight_decay: {low: 1.00e-05, high: 0.01, log: true}
  data.normalize_features: [true, false]
  model.tie_weights: [true, false]
  model.filter.cutoff: [0.2, 0.4]
