# Handwritten digits on a nearest-neighbour graph, from five labels per digit. Needs no network.
format_version: 1
trainer:
  max_epochs: 200
data:
  class_path: dfnets.data.Digits
  init_args:
    neighbours: 7
    labels_per_class: 5
model:
  hidden_channels: [64]
  filter: {kind: first_order, contraction: 0.9}
  steps: 10
  dropout: 0.5
  input_dropout: 0.2
