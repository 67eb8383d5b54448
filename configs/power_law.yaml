# Two layers of 64 channels on a generated graph. Set its size with --data.nodes and --data.edges.
format_version: 1
trainer:
  max_epochs: 30
data:
  class_path: dfnets.data.PowerLaw
  init_args:
    features: 64
model:
  hidden_channels: [64, 64]
  filter: {kind: first_order, contraction: 0.7}
  steps: 4
  tie_weights: true
  dropout: 0.3
  input_dropout: 0.1
