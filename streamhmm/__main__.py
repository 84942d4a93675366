from streamhmm.cli.app import main

main()
