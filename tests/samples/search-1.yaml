trainer: {max_epochs: 3}
data:
  class_path: dfnets.data.PowerLaw
  init_args: {nodes: 80, edges: 300, classes: 2, features: 3}
model: {hidden_channels: [2], steps: 1}
search:
  model.learning_rate: {low: 0.01, high: 0.5, log: true}
  model.steps: {low: 1, high: 3}
  model.hidden_channels: [[2], [3, 2]]
