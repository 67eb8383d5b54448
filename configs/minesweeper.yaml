# 24 narrow residual blocks of one Eq. 13 step, which weighs a node and its neighbours apart.
format_version: 1
monitor: val_roc_auc
trainer:
  max_epochs: 1000
  check_val_every_n_epoch: 10
data:
  class_path: dfnets.data.Heterophilous
  init_args:
    name: minesweeper
    self_loops: false
model:
  hidden_channels: [16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16,
                    16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16]
  architecture: residual
  filter: {kind: first_order, contraction: 0.7}
  steps: 1
  dropout: 0.15
  input_dropout: 0.0
optimizer:
  class_path: torch.optim.AdamW
  init_args: {weight_decay: 0.1, fused: true}
lr_scheduler:  # the rate rises for 100 epochs, and then falls
  class_path: torch.optim.lr_scheduler.CyclicLR
  init_args: {base_lr: 0.0002, max_lr: 0.02, step_size_up: 100, step_size_down: 900, cycle_momentum: false}
search:
  model.dropout: {low: 0.1, high: 0.4}
  lr_scheduler.max_lr: {low: 0.005, high: 0.03, log: true}
  optimizer.weight_decay: {low: 0.01, high: 0.3, log: true}
  model.steps: [1, 2]
