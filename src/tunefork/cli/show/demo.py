from tunefork.cli.show.augment import show

__all__ = ["show"]
