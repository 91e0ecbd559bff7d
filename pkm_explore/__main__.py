from pkm_explore.cli import main

main()
