from pc_osal.cli.main import main

if __name__ == "__main__":
    main()
