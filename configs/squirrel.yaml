# Two layers of one hop each, without feedback or self-loops, and a linear head.
format_version: 1
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 4
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: squirrel_filtered
    normalize_features: true
    self_loops: false
model:
  hidden_channels: [128, 128]
  filter: {kind: coefficients, feedback: [], feedforward: [0.0, -1.0]}
  steps: 1
  tie_weights: true
  dropout: 0.7
  input_dropout: 0.7
  learning_rate: 0.01
  weight_decay: 0.0005
search:
  model.hidden_channels: [[128], [128, 128], [128, 128, 128]]
  model.dropout: {low: 0.2, high: 0.8}
  model.input_dropout: {low: 0.0, high: 0.9}
  model.learning_rate: {low: 0.003, high: 0.03, log: true}
  model.weight_decay: {low: 1.00e-05, high: 0.01, log: true}
  data.normalize_features: [true, false]
  data.self_loops: [true, false]
