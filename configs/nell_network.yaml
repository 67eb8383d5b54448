# One layer with the first-order low-pass, and a linear head. nell.yaml scores higher.
format_version: 1
trainer:
  max_epochs: 120
  check_val_every_n_epoch: 4
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: nell
model:
  hidden_channels: [64]
  filter: {kind: first_order, contraction: 0.961}
  steps: 4
  tie_weights: true
  dropout: 0.159
  input_dropout: 0.32
  learning_rate: 0.02
  weight_decay: 4.49e-06
search:
  model.steps: [4, 8, 16]
  model.dropout: {low: 0.1, high: 0.6}
  model.input_dropout: {low: 0.0, high: 0.5}
  model.weight_decay: {low: 3.00e-06, high: 5.00e-05, log: true}
  model.filter.contraction: {low: 0.8, high: 0.97}
