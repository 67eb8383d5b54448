# 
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
  steps: 1
  dropout: 0.2
  input_dropout: 0.0
  learning_rate: 0.01
  weight_decay: 0.0
