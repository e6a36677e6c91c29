from cktune.cli import main

main()
