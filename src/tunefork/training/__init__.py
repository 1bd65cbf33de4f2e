"""The one training loop, its checkpoints, and the policy-gradient estimator."""
