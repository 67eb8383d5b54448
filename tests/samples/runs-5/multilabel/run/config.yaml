# pytorch_lightning==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 2
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  learning_rate: 0.007
  weight_decay: 0.001
  node_dropout: 0.0
  passes: 1
  consistency_weight: 0.0
  temperature: 0.5
  confidence: 0.0
  class_weights: none
  network: null
  log_targets: false
  trees: true
  hidden_channels:
  - 2
  filter:
    kind: first_order
    contraction: 0.6
  steps: 1
  tie_weights: false
  dense: false
  batch_norm: false
  dropout: 0.5
  input_dropout: 0.6
  init: glorot
  unit_norm: false
  kernel_l2: 0.0
  backend: auto
  architecture: residual
  layer: feedback
  learnable_filter: per_channel
  own_features: false
  heads: 8
  attention_dropout: 0.0
  input_dropout_from: 134
  recompute: false
  stages: 2
  batch_size: null
  fresh_statistics: false
  ridge: 1.0
  idf: false
  activate_embedding: true
  training_steps: null
  attention_temperature: 1.0
data:
  class_path: dfnets.data.Files
  init_args:
    edges: edges.csv
    nodes: nodes.csv
    features: null
    label_column: y
    task: auto
    label_separator: null
    id_column: null
    source_column: null
    target_column: null
    weight_column: null
    use_weights: true
    edge_header: null
    add_unknown_nodes: false
    feature_columns: null
    ignore_columns: null
    categorical_columns: null
    split_column: null
    split_file: null
    use_stored_split: true
    split_shares:
    - 0.6
    - 0.2
    - 0.2
    split_seed: 0
    encoding: null
    decimal: null
    self_loops: true
    directed: false
    missing_labels: null
    bipartite: null
    edge_sheet: null
    node_sheet: null
    feature_sheet: null
    split_sheet: null
    graph_columns: true
    split_by: null
optimizer: null
lr_scheduler: null
format_version: 1
test_after_fit: true
monitor: by_data
patience: 50
save_seconds: 10.0
check_memory: true
rank_timeout: 600.0
compare: false
repeats: 1
search:
  model.hidden_channels:
  - - 64
  - - 64
    - 64
  - - 64
    - 64
    - 64
    - 64
  model.steps:
  - 1
  - 2
  - 4
  model.dropout:
    low: 0.1
    high: 0.7
  model.input_dropout:
    low: 0.0
    high: 0.8
  model.weight_decay:
    low: 1.0e-05
    high: 0.01
    log: true
ckpt_path: null
