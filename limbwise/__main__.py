from limbwise.cli.main import main

main()
