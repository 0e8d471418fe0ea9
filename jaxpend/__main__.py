from jaxpend.cli import main

main()
