# Batch norm, one layer with the first-order low-pass, a linear head, and consistency training.
format_version: 1
trainer:
  max_epochs: 400
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: pubmed
model:
  hidden_channels: [16]
  filter: {kind: first_order, contraction: 0.861}
  steps: 10
  tie_weights: true
  dropout: 0.384
  input_dropout: 0.579
  node_dropout: 0.5
  passes: 2
  consistency_weight: 1.43
  temperature: 0.467
  confidence: 0.0
  learning_rate: 0.0759
  weight_decay: 0.00161
  batch_norm: true
search:
  model.consistency_weight: {low: 0.5, high: 2.0}
  model.temperature: {low: 0.1, high: 0.5}
  model.batch_norm: [true, false]
  model.learning_rate: {low: 0.03, high: 0.2, log: true}
  model.input_dropout: {low: 0.3, high: 0.7}
  model.dropout: {low: 0.3, high: 0.8}
  model.weight_decay: {low: 0.0002, high: 0.003, log: true}
  model.filter.contraction: {low: 0.8, high: 0.95}
