# The paper's DFNet with GCN layers, except where marked. Set --data.name for another graph.
format_version: 1
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  layer: gcn
  hidden_channels: [8, 16, 32, 64, 128]
  dense: true
  batch_norm: true
  dropout: 0.9
  input_dropout: 0.0
  init: paper
  unit_norm: false  # published: true; at a gain of 1 the signal then drowns in dropout
  kernel_l2: 0.09
  learning_rate: 0.002
  weight_decay: 0.0
