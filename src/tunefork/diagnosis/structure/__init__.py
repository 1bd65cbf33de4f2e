"""What a model is made of, and how data flows through it: one forward pass, recorded and then shortened."""
