"""A model's structure as a text tree and as a drawing: what to show, what it says, where it goes, and the arrows."""
