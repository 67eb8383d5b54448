# One layer with the first-order low-pass, a linear head, and consistency training.
format_version: 1
trainer:
  max_epochs: 1000
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: citeseer
model:
  hidden_channels: [32]
  filter: {kind: first_order, contraction: 0.85}
  steps: 10
  tie_weights: true
  dropout: 0.121
  input_dropout: 0.245
  node_dropout: 0.5
  passes: 2
  consistency_weight: 0.827
  temperature: 0.152
  confidence: 0.0102
  learning_rate: 0.01
  weight_decay: 0.00108
search:
  model.consistency_weight: {low: 0.5, high: 1.2}
  model.temperature: {low: 0.1, high: 0.5}
  model.confidence: {low: 0.0, high: 0.5}
  model.input_dropout: {low: 0.0, high: 0.4}
  model.dropout: {low: 0.1, high: 0.4}
  model.weight_decay: {low: 0.0005, high: 0.0015, log: true}
  model.filter.contraction: {low: 0.75, high: 0.92}
