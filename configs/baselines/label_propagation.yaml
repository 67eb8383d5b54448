# Label spreading, which needs no training. Set --data.name for another graph.
format_version: 1
trainer:
  max_epochs: 1
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  architecture: label_propagation
  filter: {kind: first_order, contraction: 0.9}
  steps: 50
