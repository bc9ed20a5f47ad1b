"""Live tracking to Lightning loggers: CSV, TensorBoard, W&B, MLflow or any other."""
