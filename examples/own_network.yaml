# A network, an optimiser and a schedule that the package does not supply.
format_version: 1
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  network:
    class_path: examples.own_network.TwoReaches
    init_args:
      width: 64
optimizer:
  class_path: torch.optim.AdamW
  init_args:
    lr: 0.02
    weight_decay: 0.5
lr_scheduler:
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args:
    T_max: 200
