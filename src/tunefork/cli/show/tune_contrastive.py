from tunefork.cli.show.tuned import show as show
