# pytorch_lightning==2.6.6
seed_everything: 1
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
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
  check_val_every_n_epoch: 1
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
  hidden_channels:
  - 2
  filter: null
  steps: 1
  tie_weights: false
  dense: false
  batch_norm: false
  dropout: 0.5
  input_dropout: 0.5
  init: glorot
  unit_norm: false
  kernel_l2: 0.0
  learning_rate: 0.01
  weight_decay: 0.0005
  backend: auto
  architecture: dfnet
  layer: feedback
  learnable_filter: none
  own_features: false
  heads: 8
  attention_dropout: 0.0
  node_dropout: 0.0
  passes: 1
  consistency_weight: 0.0
  temperature: 0.5
  confidence: 0.0
  class_weights: none
  input_dropout_from: 0
  recompute: false
  stages: 2
  batch_size: null
  network: null
  fresh_statistics: false
  ridge: 1.0
  idf: false
  log_targets: false
  activate_embedding: false
data:
  class_path: dfnets.data.PowerLaw
  init_args:
    nodes: 80
    edges: 300
    classes: 2
    features: 3
    homophily: 0.7
    exponent: 2.5
    seed: 0
optimizer: null
lr_scheduler: null
format_version: 1
test_after_fit: true
monitor: auto
patience: null
save_seconds: 10.0
check_memory: true
rank_timeout: 600.0
compare: true
repeats: 1
search:
  model.learning_rate:
    low: 0.01
    high: 0.5
    log: true
  model.steps:
    low: 1
    high: 3
  model.hidden_channels:
  - - 2
  - - 3
    - 2
ckpt_path: null
