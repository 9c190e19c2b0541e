from pillion.cli.main import main

main()
