# Link prediction on any graph, with or without node features: a small network on the columns that
# filters give each pair. It needs no labels.
format_version: 1
trainer:
  max_epochs: 30
data:
  class_path: dfnets.data.Files
  init_args:
    split_shares: [0.85, 0.05, 0.1]
model:
  class_path: dfnets.training.LinkPredictor
  init_args:
    hidden_channels: [64, 64]
    dropout: 0.0
    learning_rate: 0.003
    weight_decay: 0.01
search:
  model.hidden_channels: [[64], [64, 64], [128, 128]]
  model.dropout: {low: 0.0, high: 0.5}
  model.learning_rate: {low: 0.001, high: 0.02, log: true}
  model.weight_decay: {low: 0.001, high: 1.0, log: true}
