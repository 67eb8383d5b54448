# One Eq. 13 layer with the first-order low-pass, and a linear head.
format_version: 1
trainer:
  max_epochs: 150
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: nell
model:
  hidden_channels: [64]
  filter: {kind: first_order, contraction: 0.9}
  steps: 4
  dropout: 0.1
  input_dropout: 0.1
  learning_rate: 0.02
  weight_decay: 1.0e-5
