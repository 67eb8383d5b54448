# Twelve residual blocks of one Eq. 13 step, which weighs a node and its neighbours apart.
format_version: 1
monitor: val_roc_auc
trainer:
  max_epochs: 350
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: minesweeper
    self_loops: false
model:
  hidden_channels: [24, 24, 24, 24, 24, 24, 24, 24, 24, 24, 24, 24]
  architecture: residual
  filter: {kind: first_order, contraction: 0.7}
  steps: 1
  dropout: 0.3
  input_dropout: 0.0
  learning_rate: 0.01
  weight_decay: 0.0
search:
  model.dropout: {low: 0.1, high: 0.4}
  model.learning_rate: {low: 0.003, high: 0.02, log: true}
  model.steps: [1, 2, 4]
  model.learnable_filter: [none, per_channel]
