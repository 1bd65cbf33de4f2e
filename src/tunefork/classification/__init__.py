"""Training, running and measuring text classifiers."""
