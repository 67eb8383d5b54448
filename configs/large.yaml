# For a large graph: training takes one of the filter's ten steps, and goes on from the last epoch.
# Use your own data with --data Files, or size the generated graph with --data.nodes and --data.edges.
format_version: 1
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 20  # validation takes all ten steps
data:
  class_path: dfnets.data.PowerLaw
  init_args:
    features: 64
model:
  hidden_channels: [64, 64]
  filter: {kind: first_order, contraction: 0.9}
  steps: 10
  training_steps: 1
  tie_weights: true
  dropout: 0.0  # it acts more strongly under training_steps
  input_dropout: 0.0
