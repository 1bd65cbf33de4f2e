"""How each command's result looks in a terminal: one module a command, each with `show(result, console)`."""
