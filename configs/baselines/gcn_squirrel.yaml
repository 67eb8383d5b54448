# GCN layers, tuned in 12 trials.
format_version: 1
patience: 40
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: squirrel_filtered
    normalize_features: false
model:
  layer: gcn
  hidden_channels: [64, 64]
  dropout: 0.354
  input_dropout: 0.155
  learning_rate: 0.0222
  weight_decay: 0.00108
  architecture: dfnet
search:
  model.hidden_channels: [[64], [64, 64]]
  model.dropout: {low: 0.2, high: 0.8}
  model.input_dropout: {low: 0.0, high: 0.7}
  model.learning_rate: {low: 0.003, high: 0.03, log: true}
  model.weight_decay: {low: 1.00e-05, high: 0.01, log: true}
  data.normalize_features: [true, false]
  model.architecture: [dfnet, stack, residual]
