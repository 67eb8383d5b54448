# Three residual blocks that learn a filter for each channel.
format_version: 1
monitor: val_roc_auc
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: tolokers
    self_loops: false
model:
  hidden_channels: [32, 32, 32]
  architecture: residual
  filter: {kind: first_order, contraction: 0.7}
  steps: 2
  dropout: 0.2
  input_dropout: 0.0
  learning_rate: 0.01
  weight_decay: 0.0
  learnable_filter: per_channel
search:
  model.dropout: {low: 0.1, high: 0.4}
  model.learning_rate: {low: 0.003, high: 0.02, log: true}
  model.steps: [1, 2, 4]
  model.learnable_filter: [none, per_channel]
