# pytorch_lightning==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  logger: false
  fast_dev_run: false
  max_epochs: 30
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  hidden_channels:
  - 4
  filter:
    kind: first_order
    contraction: 0.9
  steps: 10
  tie_weights: false
  dense: false
  batch_norm: false
  dropout: 0.5
  input_dropout: 0.2
  init: glorot
  unit_norm: false
  kernel_l2: 0.0
  learning_rate: 0.01
  weight_decay: 0.0005
  backend: auto
data:
  class_path: dfnets.data.Digits
  init_args:
    neighbours: 7
    labels_per_class: 5
    split_seed: 0
format_version: 1
test_after_fit: false
monitor: val_accuracy
save_seconds: 10.0
