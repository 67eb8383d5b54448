# One layer with the first-order low-pass, a linear head, and consistency training.
format_version: 1
trainer:
  max_epochs: 2000
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: cora
model:
  hidden_channels: [32]
  filter: {kind: first_order, contraction: 0.891}
  steps: 10
  tie_weights: true
  dropout: 0.5
  input_dropout: 0.683
  node_dropout: 0.5
  passes: 4
  consistency_weight: 1.12
  temperature: 0.356
  confidence: 0.272
  learning_rate: 0.01
  weight_decay: 0.000463
search:
  model.consistency_weight: {low: 1.0, high: 2.0}
  model.temperature: {low: 0.1, high: 0.5}
  model.confidence: {low: 0.2, high: 0.7}
  model.input_dropout: {low: 0.4, high: 0.7}
  model.weight_decay: {low: 0.0002, high: 0.001, log: true}
  model.filter.contraction: {low: 0.85, high: 0.95}
