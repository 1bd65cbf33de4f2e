"""Whether a model, a tokenizer and data fit together: the checks behind `doctor`."""
