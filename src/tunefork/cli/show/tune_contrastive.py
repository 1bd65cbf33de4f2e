from tunefork.cli.show.tuned import show

__all__ = ["show"]
