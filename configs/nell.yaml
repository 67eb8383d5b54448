# Ridge regression on filtered text features, which suits any graph with few labels.
format_version: 1
trainer:
  max_epochs: 1  # the weights are solved for
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: nell
    split: all_labelled
    one_hot_relations: false
    self_loops: false
model:
  architecture: ridge
  # Two hops lead from an entity, through a relation, to another entity.
  filter: {kind: coefficients, feedback: [0.0, -0.5], feedforward: [0.01, 0.0, 0.5]}
  steps: 6
  ridge: 3.0
  idf: true
search:
  model.steps: [4, 6, 10]
  model.ridge: {low: 0.1, high: 10.0, log: true}
  model.idf: [true, false]
