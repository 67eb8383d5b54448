# DF-ATT, with the paper's Table 3 and its authors' filter, except where marked.
format_version: 1
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: nell
    split: all_labelled
model:
  layer: feedback_attention
  heads: 6
  attention_dropout: 0.0  # published: 0.3; validates higher without
  hidden_channels: [32, 64]
  filter:
    kind: authors
    feedback_order: 5  # p
    feedforward_order: 3  # q
    cutoff: 0.5
    max_contraction: 0.9  # gamma
  steps: 1
  dense: false
  batch_norm: false  # published: true; its statistics swing at every update
  dropout: 0.1  # published: [0.1, 0.9]; too noisy for one label in each class
  input_dropout: 0.0
  init: paper
  unit_norm: false  # published: true; validates higher without
  kernel_l2: 0.0  # published: 0.0009; that drains the rows of sparse features
  learning_rate: 0.001  # published: 0.002; steadier without batch norm
  weight_decay: 0.0001  # published: 0.0; in the place of kernel_l2
