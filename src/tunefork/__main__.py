from tunefork.cli.main import main

raise SystemExit(main())
