"""One record for each model family: where it keeps its layers and heads, and how it attends."""
