from stillframe.cli import main

main()
