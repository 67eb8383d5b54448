# Two GAT layers. Set --data.name for another graph.
format_version: 1
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 2
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  layer: gat
  architecture: stack
  hidden_channels: [8]
  heads: 8
  attention_dropout: 0.6
  dropout: 0.6
  input_dropout: 0.6
  learning_rate: 0.005
