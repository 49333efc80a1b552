from dynaloop.cli.app import main

main()
