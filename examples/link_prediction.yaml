format_version: 1
trainer:
  max_epochs: 100
data:
  class_path: examples.link_prediction.HeldOutLinks
model:
  class_path: examples.link_prediction.LinkPredictor
