# Two GCN layers. Set --data.name for another graph.
format_version: 1
trainer:
  max_epochs: 200
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  layer: gcn
  architecture: stack
  hidden_channels: [16]
