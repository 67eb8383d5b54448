# One Eq. 13 layer with the first-order low-pass, and a linear head.
format_version: 1
trainer:
  max_epochs: 200
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: pubmed
model:
  hidden_channels: [64]
  filter: {kind: first_order, contraction: 0.9}
  steps: 10
  dropout: 0.5
  input_dropout: 0.5
  learning_rate: 0.01
  weight_decay: 5.0e-4
