from commval.cli import main

main()
