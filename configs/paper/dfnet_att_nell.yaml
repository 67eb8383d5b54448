# DFNet-ATT, with the paper's Table 3 and its authors' filter, except where marked.
format_version: 1
trainer:
  max_epochs: 60  # published: 200; it validates no higher later
  check_val_every_n_epoch: 3
data:
  class_path: dfnets.data.Planetoid
  init_args:
    name: nell
    split: all_labelled
    normalize_features: false  # published: true; validates higher without
model:
  layer: feedback_attention
  heads: 2  # published: 8; validates as well, in a fraction of the time
  attention_temperature: 1000.0  # published: 1.0; the filter's gain saturates the attention
  attention_dropout: 0.0  # published: 0.5; validates higher without
  hidden_channels: [8, 16, 32, 64]
  filter:
    kind: authors
    feedback_order: 5  # p
    feedforward_order: 3  # q
    cutoff: 0.5
    max_contraction: 0.9  # gamma
  steps: 1
  dense: true
  batch_norm: true
  fresh_statistics: true  # published: false; running ones trail the weights
  dropout: 0.7  # published: 0.9; too noisy for one label in each class
  input_dropout: 0.0
  init: paper
  unit_norm: false  # published: true; validates higher without
  kernel_l2: 0.0  # published: 0.09; that drains the rows of sparse features
  learning_rate: 0.001  # published: 0.002; steadier
  weight_decay: 0.0
