from gpucube.cli import main

raise SystemExit(main())
