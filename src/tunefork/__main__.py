from tunefork.cli.main import main
from tunefork.runtime.processes import joined

with joined():
    code = main()
raise SystemExit(code)
