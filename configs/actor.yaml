# One layer with a mild first-order low-pass, in a dense block, so the head reads the features too.
format_version: 1
patience: 40
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: actor
    normalize_features: true
model:
  hidden_channels: [64]
  dense: true
  filter: {kind: first_order, contraction: 0.105}
  steps: 3
  tie_weights: true
  dropout: 0.239
  input_dropout: 0.0203
  learning_rate: 0.00448
  weight_decay: 0.000765
search:
  model.hidden_channels: [[64], [64, 64]]
  model.dropout: {low: 0.2, high: 0.8}
  model.input_dropout: {low: 0.0, high: 0.7}
  model.learning_rate: {low: 0.003, high: 0.03, log: true}
  model.weight_decay: {low: 1.00e-05, high: 0.01, log: true}
  data.normalize_features: [true, false]
  model.filter.contraction: {low: 0.1, high: 0.9}
