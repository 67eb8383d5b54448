# DFNet, with the paper's Table 3 and its authors' filter.
format_version: 1
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: citeseer
model:
  hidden_channels: [8, 16, 32, 64, 128]
  filter:
    kind: authors
    feedback_order: 5  # p
    feedforward_order: 3  # q
    cutoff: 0.5
    max_contraction: 0.9  # gamma
  steps: 1
  dense: true
  batch_norm: true
  dropout: 0.9
  input_dropout: 0.0
  init: paper
  unit_norm: true
  kernel_l2: 0.09
  learning_rate: 0.002
  weight_decay: 0.0
